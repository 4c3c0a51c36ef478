#!/bin/sh
# suites: icount
# Holds what docs/performance.md gives for the calls and the start of `motte run`. It needs --icount,
# whose clock leaps ahead at each wait for a file of the host.
# timeout: 3600
set -eu
. "$TEST_LIB"

records=$TMPDIR/records
BENCH_UNIT=instructions ../bench/measure.sh run-calls run-start >"$records"
cat "$records"

for experiment in system-call page-fault fork context-switch futex; do
    expect_between $experiment run instructions 50 "$(recorded $experiment linux instructions)"
    # Each round would make two. What is left is for the command and the timer's interrupts.
    expect_between $experiment run vm_exits 0 0.9
done
expect_between system-call run instructions 50 100
expect_between start run instructions 1e6 150e6
expect_between epc run mebibytes 1 16

echo "fast-timers run slowdown=$(motte run -- linux-programs/fast-timers)" >>"$records"
expect_between fast-timers run slowdown 0.9 1.2
