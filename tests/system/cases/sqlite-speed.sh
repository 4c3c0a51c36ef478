#!/bin/sh
# suites: icount
# SQLite in an enclave has 98% of its speed outside, by instruction count. The mode plays no part.
set -eu
. "$TEST_LIB"

records=$(BENCH_UNIT=instructions ../bench/measure.sh sqlite)
echo "$records"
instructions() {
    echo "$records" | sed -n "s/^ycsb-a $1 .*instructions=\([^ ]*\).*/\1/p" | grep . || fail "no count for $1"
}
outside=$(instructions native)
inside=$(instructions gu)
awk "BEGIN { exit !($outside >= 0.98 * $inside && $inside > 1000) }" ||
    fail "an operation takes $inside instructions inside, and $outside outside"
