#!/bin/sh
# suites: run
# A volume keeps its data through restarts, kills, a full disk and upgrades, and opens for nobody else.
# `make test-volumes` also runs this with $SIMULATOR in place of the monitor.
# shellcheck disable=SC2016 # for the shell inside
set -eu
. "$TEST_LIB"

key=$(realpath ../test-signing-key.pem)
files=$(realpath volumes)
runner=${SIMULATOR:-motte run}
cd "$TMPDIR"
mkdir -p root/bin root/seeded/folder
cp /bin/busybox "$files/exercise" root/bin
ln -s busybox root/bin/sh
echo "from the image" >root/seeded/folder/file
ln root/seeded/folder/file root/seeded/linked
chmod 2755 root/seeded
printf '%s\n' 'memory = "16M"' 'host.arguments = true' 'host.stdin = true' >app.toml

# build FILE [OPTION...]
build() {
    output_file=$1
    shift
    expect_status 0 motte build --from root --output "$output_file" --manifest app.toml "$@" -- sh -c
}

# run FILE SCRIPT
run() {
    $runner "$1" --volume /data=data.volume -- "$2"
}

# run_seeded FIRST SECOND SCRIPT
run_seeded() {
    $runner seeded --volume "/data=$1.volume" --volume "/seeded=$2.volume" -- "$3"
}

# start SCRIPT: it gets lines through descriptor 3, and writes to `said`.
start() {
    rm -f said lines
    mkfifo lines
    $runner app --volume /data=data.volume -- "$1" <lines >said 2>&1 &
    exec 3>lines
}

has_said() {
    grep -qs "$1" said
}

# refused FILE MESSAGE
refused() {
    cp data.volume before
    expect_status 125 run "$1" 'echo opened'
    expect_output "cannot open the volume /data: .*$2"
    cmp data.volume before
}

build app --key "$key" --name app --volume /data --security-version 1
expect_status 0 run app 'exercise write'
expect_status 0 run app 'exercise compare && grep /data /proc/mounts && df /data'
expect_output '^motte /data motte rw' '^motte  *[0-9]*  *2[0-9]\{4\} '

rm data.volume
start 'exercise sync'
await $! has_said synced
expect_status 125 run app true
expect_output 'it is in use'
kill -KILL $!
wait $! 2>/dev/null || true
expect_status 0 run app 'exercise check-synced'

rm data.volume
start 'exercise fill'
await $! has_said started
"$files/exercise" limit $! $((6 << 20))
echo >&3
await $! has_said '^full'
"$files/exercise" limit $! $((60 << 20))
echo >&3
wait $! || fail "on a full disk: $(cat said)"
has_said 'disk is full' || fail "the user is not told: $(cat said)"
pages=$(tail -n 1 said)
expect_equal "what it kept" "$(run app 'exercise count')" "$pages, 0 damaged"
dd if=/dev/zero of=data.volume bs=16 seek=$((1700 * 256)) count=1 conv=notrunc status=none
expect_status 125 run app 'exercise count'
expect_equal "what it says of damaged content" "$output" "motte: the volume /data is damaged, or has been tampered with"
build salvage --key "$key" --name app --volume /data --security-version 1 --salvage
expect_status 0 run salvage 'exercise count'
expect_output "$pages, 1 damaged" 'is damaged'

# Programs take an error for a file's absence, so damaged names end the enclave.
rm data.volume
expect_status 0 run app 'cd /data && for name in $(seq 200); do : >"$name"; done'
start 'echo started; read -r line; [ -e /data/100 ] || echo absent'
await $! has_said started
dd if=/dev/zero of=data.volume bs=4096 seek=258 count=300 conv=notrunc status=none
echo >&3
wait $! && status=0 || status=$?
expect_equal "what it does with damaged names" "$status $(tail -n 1 said)" \
    "125 motte: the volume /data is damaged, or has been tampered with"

rm data.volume
secret='echo "a secret content" >"/data/a secret name"'
expect_status 0 run app "$secret"
build other-name --key "$key" --name other --volume /data --security-version 1
grep -q 'from the image' other-name || fail "the probe finds no plain text"
grep -q 'a secret' data.volume && fail "the volume's file shows a name or content"
refused other-name 'belongs to another'
build other-signer --key "$files/other-key.pem" --name app --volume /data --security-version 1
refused other-signer 'belongs to another'
if [ "${SIMULATOR-}" ]; then
    (export LIBOS_SIMULATOR_MACHINE=other && refused app 'belongs to another')
fi
build upgrade --key "$key" --name app --volume /data --security-version 2
expect_equal "what the upgrade reads" "$(run upgrade 'cat /data/*')" "a secret content"
refused app 'security version 2'
dd if=/dev/zero of=data.volume bs=4096 seek=2 count=1000 conv=notrunc status=none
refused upgrade 'damaged'
cp /bin/busybox data.volume
refused app 'not a volume'

# A new volume starts as the image's folder, or else is the user's.
rm data.volume
echo 'user = 9' >>app.toml
build seeded --key "$key" --name seeded --volume /data --volume /seeded
expect_status 0 run_seeded data seeded 'stat -c "%n %u %a" /data /seeded'
expect_output '^/data 9 755$' '^/seeded 0 2755$'
expect_status 0 run_seeded data seeded 'cd /seeded && cat linked && stat -c "%h links" folder/file'
expect_output 'from the image' '^2 links$'
expect_status 125 run_seeded seeded data true
expect_output 'belongs to another'
