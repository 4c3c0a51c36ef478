#!/bin/sh
# The group run-postgres: pgbench against the same PostgreSQL on Linux, and in a built application with a volume.
# Linux's cluster and the volume's file lie in the same file system.
#
# Usage: postgres.sh FOLDER
set -eu
here=$(dirname "$(realpath "$0")")
port=18573
cd "$1"

client() {
    libraries=$PWD/root/usr/lib/x86_64-linux-gnu
    echo "$libraries/ld-linux-x86-64.so.2 --library-path $libraries $PWD/root/usr/lib/postgresql/15/bin/$1" \
        "--host 127.0.0.1 --port $port --username postgres"
}

# An emulated disk's delay would count as instructions, and one in memory has none.
mount_disk() {
    modules=$here/../../deps/kernels/$MOTTE_VM_KERNEL/modules
    [ -e "$modules/ext4.ko" ] || { echo "the kernel lacks ext4; remove build/deps/kernels, and run make" >&2 && exit 1; }
    for module in crc32c_generic $(sed -n 's/^ext4.ko://p' "$modules/modules.dep" | tr ' ' '\n' | tac) ext4; do
        [ -e "/sys/module/${module%.ko}" ] || [ ! -e "$modules/${module%.ko}.ko" ] || insmod "$modules/${module%.ko}.ko"
    done
    insmod "$modules/brd.ko" rd_nr=1 rd_size=400000
    mkfs.ext4 -q -b 4096 -E lazy_itable_init=0,lazy_journal_init=0 /dev/ram0
    mount /dev/ram0 disk
}

serve_linux() {
    mkdir -p root/dev root/data disk/data
    exec unshare --map-root-user --mount sh -ec 'mount --rbind /dev root/dev; mount --bind disk/data root/data
        exec unshare --map-user 65534 --map-group 65534 --root root /bin/sh /server.sh 127.0.0.1'
}

serve_run() {
    exec motte run postgres.motte --volume /data=disk/volume --publish "127.0.0.1:$port:$port"
}

# shellcheck disable=SC2046 # lists of words
measure() {
    mkdir disk
    [ "${BENCH_UNIT-}" != instructions ] || mount_disk
    "serve_$1" </dev/null >server.log 2>&1 &
    server=$!
    until $(client pg_isready) --quiet; do
        kill -0 $server || { cat server.log >&2 && exit 1; }
        sleep 1
    done
    # A figure is the difference of two runs, which a vacuum in either would falsify.
    $(client psql) --no-psqlrc --quiet --command 'ALTER SYSTEM SET autovacuum = off' --command 'SELECT pg_reload_conf()' >/dev/null
    $(client pgbench) --initialize --init-steps dtGvp 2>client.log || { cat client.log >&2 && exit 1; }
    $(client psql) --no-psqlrc --quiet --command CHECKPOINT
    "$here/app" "$1" pgbench -- sh -c "$(client pgbench) --no-vacuum --random-seed 1 \
        --transactions \$TRANSACTIONS >client.log 2>&1 || ! cat client.log >&2"
    kill $server
    wait $server
    server=
    [ "${BENCH_UNIT-}" != instructions ] || { umount disk && rmmod brd; }
    rm -r disk
}

PATH=$PATH:/usr/sbin:/sbin
export LC_ALL=C PGDATABASE=postgres
cp -a "$here/postgres/root" "$here/postgres/postgres.motte" .
# The server shares the client's CPU, as the other servers do.
taskset -p -c "$(cut -d ' ' -f 39 /proc/$$/stat)" $$ >/dev/null
server=
trap '[ -z "$server" ] || kill $server' EXIT
measure linux
measure run
rm -r root postgres.motte
