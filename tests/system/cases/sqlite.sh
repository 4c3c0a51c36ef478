#!/bin/sh
# suites: full modes
# SQLite in an enclave gives the same rows as SQLite in a process.
set -eu
# shellcheck source=tests/system/lib.sh
. "$TEST_LIB"

program=sqlite/sqlite-enclave
[ "$TEST_MODE" != p ] || program=sqlite/p/sqlite-enclave

cat >"$TMPDIR/load.sql" <<'END'
CREATE TABLE t(id INTEGER PRIMARY KEY, name TEXT, score REAL);
CREATE INDEX by_name ON t(name);
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 2000)
    INSERT INTO t SELECT i, printf('name;%d', i * 7919 % 101), sqrt(i) FROM n;
BEGIN; DELETE FROM t WHERE id % 2; ROLLBACK;
SELECT count(*), sum(id), count(DISTINCT name) FROM t;
SELECT name, round(avg(score), 6), rank() OVER (ORDER BY max(id)) FROM t GROUP BY name LIMIT 20;
SELECT json_extract('{"a": [1, "é"]}', '$.a[1]'), NULL, date('2000-02-28', '+1 day');
PRAGMA integrity_check
END
native=$(sqlite/sqlite-native <"$TMPDIR/load.sql")
expect_status 0 "$program" <"$TMPDIR/load.sql"
expect_equal "the enclave's result" "$output" "$native"
expect_output '^2000|2001000|101$' '^é||2000-02-29$' '^ok$'

expect_status 1 "$program" "SELECT abs(unixepoch() - $(date +%s)) < 3600" 'SELECT * FROM absent'
expect_output '^1$' 'no such table: absent'
