#!/bin/sh
# The server of postgres.sh, on Linux and in the enclave alike. It has PostgreSQL's default settings, with fsync on.
#
# Usage: postgres-server.sh ADDRESS
set -eu
export PATH=/usr/lib/postgresql/15/bin:/usr/bin PGDATA=/data/cluster

initdb --username postgres --auth trust --no-locale
echo 'host all all all trust' >$PGDATA/pg_hba.conf
exec postgres -h "$1" -p 18573 -k ''
