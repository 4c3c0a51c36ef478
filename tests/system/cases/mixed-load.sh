#!/bin/sh
# suites: core
# Linux does ordinary work on every CPU under the monitor.
set -eu
. "$TEST_LIB"

expect_equal "the monitor's CPU count" "$(status_field cpus)" "$(nproc)"
levels=4
if grep -q -w la57 /proc/cpuinfo; then
    levels=5
fi
expect_equal "the paging depth" "$(status_field paging_levels)" "$levels"

rounds=24
exits=$(status_field cpuid_exits)
./mixed-load "$rounds"
# Each round runs CPUID 200 times, on another CPU than the last: none is outside the monitor.
[ "$(status_field cpuid_exits)" -ge $((exits + rounds * 200)) ] || fail "a CPU ran CPUID without an exit"
