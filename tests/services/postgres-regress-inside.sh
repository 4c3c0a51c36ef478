#!/bin/sh
# The command of postgres-regress.sh's application.
set -eu
programs=/usr/lib/postgresql/15/bin
export PATH=$programs:/usr/bin PGDATA=/data/cluster PGHOST=localhost PGCTLTIMEOUT=3600

if [ -d $PGDATA ]; then
    exec pg_checksums --check
fi

# pg_regress's own temporary server would run without fsync.
initdb --auth trust --no-locale --encoding UTF8 --data-checksums --no-instructions >/dev/null
pg_ctl start --silent --log /data/server.log --options '-c unix_socket_directories= -c jit=off'
cd /suites/postgresql
if ! ./pg_regress --bindir $programs --dlpath . --outputdir /data/results --schedule parallel_schedule; then
    head -n 300 /data/results/regression.diffs
    grep -E 'PANIC|terminated by' /data/server.log
    exit 1
fi
pg_ctl stop --silent
