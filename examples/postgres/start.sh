#!/bin/sh
# Runs in the enclave. It makes the database at the first start, and then becomes the server.
set -eu

# The cluster gets its name only once it is whole, so a first start that is killed just begins again.
if [ ! -d /data/cluster ]; then
    rm -rf /data/unfinished
    initdb --pgdata /data/unfinished --username postgres --auth reject --locale C.UTF-8 --data-checksums \
        --no-instructions
    mv -T /data/unfinished /data/cluster
    sync /data
fi

# After a crash, this may name a process that exists again. The runner's lock on the volume does its job.
rm -f /data/cluster/postmaster.pid
exec postgres -D /data/cluster --config-file=/app/postgresql.conf
