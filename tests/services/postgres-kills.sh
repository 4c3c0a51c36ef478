#!/bin/bash
# Kills the runner of examples/postgres while clients write, and checks after each restart that every
# commit which they saw acknowledged is there. The clients run on this machine, over attested TLS.
#
# Usage: postgres-kills.sh COUNT
# The logs stay in build/services/kills.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
build=$(realpath "$here/../../build")
example=$build/services/postgres
root=$build/deps/example-roots/postgres
export PATH=$build/bin:$PATH
# shellcheck source=../system/lib.sh
. "$here/../system/lib.sh"

kills=$1
read -r server_port < <(unused_ports 1)
writers=(1 2 3)
RANDOM=1

# eventually WHAT COMMAND...
eventually() {
    local deadline=$((SECONDS + 900 * ${TEST_SLOWNESS:-1}))
    until "${@:2}" >attempt.log 2>&1; do
        if ! kill -0 "$machine" || [[ -e status && $2 != test ]] || ((SECONDS > deadline)); then
            fail "still not true that $1: $(tail attempt.log server.log)"
        fi
        sleep 1
    done
}

# as CLIENT ROLE ARGUMENT...: Debian's psql, which trusts only the certificate that was verified last.
as() {
    local libraries=$root/usr/lib/x86_64-linux-gnu
    LC_ALL=C "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" "$root/usr/lib/postgresql/15/bin/psql" \
        --no-psqlrc --quiet --tuples-only --no-align --set ON_ERROR_STOP=1 --dbname \
        "host=127.0.0.1 port=$server_port dbname=postgres user=$2 sslmode=verify-full sslrootcert=server.pem
         sslcert=$1.pem sslkey=$1.key" "${@:3}"
}

sql() {
    as postgres postgres "${@/#/--command=}"
}

on_machine() {
    echo "$*" >&3
}

start_machine() {
    mkfifo commands
    exec 3<>commands
    motte vm --epc 384M --publish "$server_port:5432" -- sh "$here/server.sh" \
        motte run "$example/postgres.motte" --volume /data=/run/data.volume --publish 5432:5432 <&3 &
    on_machine "motte policy --allow-weakness reset,suspend,cpu --enclave ${example@Q}/postgres.motte >policy.toml"
    machine=$!
}

verify_server() {
    motte verify --connect "127.0.0.1:$server_port" --starttls postgres --policy policy.toml --save-certificate server.pem
}

start_server() {
    rm -f status server.log
    on_machine start
}

await_server() {
    # Each refused connection would cost the emulated server a process and a handshake.
    eventually "the server listens" grep 'Future log output' server.log
    eventually "the server is verified" verify_server
    eventually "the server answers" sql SELECT
}

# stop_server SIGNAL STATUS
stop_server() {
    on_machine "stop $1"
    eventually "the server has stopped" test -s status
    expect_equal "the runner's status" "$(cat status)" "$2"
}

check_first_start() {
    local step
    for step in 'creating subdirectories' 'running bootstrap script' 'performing post-bootstrap' 'syncing data'; do
        start_server
        eventually "initdb is $step" grep "$step" server.log
        stop_server KILL 137
    done
    start_server
    await_server
    echo "passed: it starts after four kills during initdb ($SECONDS s)"
}

check_logins() {
    sql 'CREATE ROLE reader LOGIN'
    openssl req -new -key stranger.key -subj /CN=postgres |
        openssl x509 -req -CA reader.pem -CAkey reader.key -out forged.pem 2>/dev/null
    cp stranger.key forged.key
    expect_status 0 as reader reader --command SELECT
    expect_status 2 as reader postgres
    expect_output 'certificate authentication failed'
    expect_status 2 as nobody postgres
    expect_output 'requires a valid client certificate'
    expect_status 2 as stranger postgres
    expect_output 'SSL'
    expect_status 2 as forged postgres
    expect_output 'SSL'
    expect_status 1 sql 'SELECT confidential'
    sql "SELECT pg_read_file(pg_current_logfile())" >inside.log
    grep -q confidential inside.log || fail "the server has not logged the statement"
    ! grep confidential server.log || fail "the host has seen a statement"
    echo "passed: only a listed certificate logs in, as its own role, and the host sees no statement ($SECONDS s)"
}

# Each transaction adds a row of up to 30 KiB and counts it. Its number is printed once COMMIT has returned.
# transactions WRITER FIRST CHECKPOINT
transactions() {
    local id
    for ((id = $2; ; id++)); do
        echo "BEGIN; INSERT INTO commits VALUES ($id, body($id)); UPDATE counts SET count = count + 1 WHERE writer = $1; COMMIT;"
        printf '\\echo %s\n' "$id"
        ((id % 8 != 0 || $1 != 1)) || echo "$3"
    done
}

has_acknowledged() {
    (($(wc -l <acknowledged) >= $1))
}

# write_and_kill ROUND CHECKPOINT
write_and_kill() {
    local writer clients=() wanted=$(($(wc -l <acknowledged) + 10 + RANDOM % 30))
    for writer in "${writers[@]}"; do
        as postgres postgres < <(transactions "$writer" $((($1 * 10 + writer) * 1000000)) "$2") \
            >>acknowledged 2>"writer-$writer.log" &
        clients+=($!)
    done
    eventually "the clients have written" has_acknowledged $wanted
    for writer in "${clients[@]}"; do
        kill -0 "$writer" || fail "a client ended before the kill: $(cat writer-*.log)"
    done
    stop_server KILL 137
    wait "${clients[@]}" || true
    start_server
    await_server
}

count_lost() {
    sql 'SELECT id FROM commits' | sort >stored
    sort acknowledged | comm -23 - stored | wc -l
}

check_kills() {
    local round
    touch acknowledged
    sql "CREATE FUNCTION body(id bigint) RETURNS text RETURN repeat(md5(id::text), (id * 7919 % 960)::int)" \
        'CREATE TABLE commits (id bigint PRIMARY KEY, body text)' 'ALTER TABLE commits ALTER body SET STORAGE EXTERNAL' \
        'CREATE TABLE counts AS SELECT writer, 0 AS count FROM generate_series(1, 3) AS writer' 'CREATE EXTENSION amcheck'
    for ((round = 1; round <= kills; round++)); do
        write_and_kill $round 'CHECKPOINT;'
        expect_equal "the number of commits lost by kill $round" "$(count_lost)" 0
        expect_equal "the sum of the counts" "$(sql 'SELECT sum(count) FROM counts')" "$(wc -l <stored)"
        echo "kill $round: all $(wc -l <acknowledged) acknowledged commits are there ($SECONDS s)"
    done
    expect_equal "the number of wrong rows" "$(sql 'SELECT count(*) FROM commits WHERE body <> body(id)')" 0
    expect_equal "the damage" "$(sql "SELECT bt_index_parent_check('commits_pkey', true)" \
        "SELECT msg FROM verify_heapam('commits', check_toast => true)")" ''
    echo "passed: no commit was lost in $kills kills"
}

check_without_fsync() {
    local lost
    sql 'ALTER SYSTEM SET fsync = off'
    stop_server INT 0
    start_server
    await_server
    write_and_kill $((kills + 1)) ''
    lost=$(count_lost)
    ((lost > 0)) || fail "nothing is lost without fsync, so the test cannot tell"
    echo "passed: without fsync, the same check finds $lost commits lost ($SECONDS s)"
}

rm -rf "$build/services/kills"
mkdir "$build/services/kills"
cd "$build/services/kills"
cp "$example"/*.{key,pem} .
start_machine
trap 'kill $machine; wait' EXIT
check_first_start
check_logins
check_kills
check_without_fsync
echo "all passed"
