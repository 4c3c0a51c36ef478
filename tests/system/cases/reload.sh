#!/bin/sh
# suites: core last
# Linux, under load, survives unloading the monitor and the module and loading both again, $1 times.
set -eu
. "$TEST_LIB"

module=$(dirname "$(command -v motte)")/../lib/motte/kernels/$MOTTE_VM_KERNEL/motte.ko

expect_status 1 launch_again
expect_output "already running"
expect_status 1 rmmod motte

(while [ ! -e "$TMPDIR/done" ]; do ./mixed-load 2; done) &
load=$!
for _ in $(seq "${1:-2}"); do
    motte unload
    expect_status 1 motte status
    [ ! -e /dev/sgx_enclave ] || fail "/dev/sgx_enclave outlives the monitor"
    rmmod motte
    insmod "$module"
    launch_again
    expect_status 0 motte status
done
touch "$TMPDIR/done"
wait "$load"
