#!/bin/sh
# suites: run
# Neither root nor another process reaches a program's memory, and running out of memory ends only the culprit.
set -eu
. "$TEST_LIB"

load_probe
mkfifo "$TMPDIR/in" "$TMPDIR/out"
# search STATUS [LAUNCHER...]: root searches all memory for the secret that a program holds.
search() {
    status=$1
    shift
    "$@" linux-programs/probes hold <"$TMPDIR/in" >"$TMPDIR/out" &
    exec 3>"$TMPDIR/in"
    read -r secret <"$TMPDIR/out"
    expect_status "$status" ./physical-memory search "$secret"
    exec 3>&-
    wait $!
}
search 1 motte run --
search 0

expect_status 0 motte run -- linux-programs/probes neighbour
expect_output '^shared memory: 1$' '^same address: 0$' '^new file: 0$'

expect_status 0 motte run --memory 16M -- linux-programs/limits private_memory shared_memory volunteer file leaks nested_epoll
expect_output 'private_memory: status 9' 'shared_memory: status 9' 'volunteer: status 0' 'file: status 0' \
    'leaks: status 0' 'nested_epoll: status 0'
expect_equal "the number of processes killed" "$(echo "$output" | grep -c 'out of memory: killed')" 3

# Memory is taken as it is needed, and given back.
idle=$(status_field epc_free_pages)
mebibytes_used() {
    echo $(((idle - $(status_field epc_free_pages)) / 256))
}
has_shrunk() {
    [ "$(mebibytes_used)" -le 12 ]
}
motte run -- linux-programs/limits grow_and_shrink <"$TMPDIR/in" >"$TMPDIR/out" &
exec 3>"$TMPDIR/in" 4<"$TMPDIR/out"
read -r _ <&4
[ "$(mebibytes_used)" -ge 24 ] || fail "the enclave has only $(mebibytes_used) MiB"
echo >&3
await $! has_shrunk
echo >&3
expect_equal "the rest of the output" "$(cat <&4)" "shrunk
grow_and_shrink: status 0"
