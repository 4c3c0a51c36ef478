#!/bin/sh
# suites: full modes
# Switchless calls make no exit, by the monitor's count. The same calls made plainly each do.
set -eu
. "$TEST_LIB"

[ "$(nproc)" -ge 2 ] || {
    echo "a caller and a worker each need a CPU"
    exit 77
}
calls=50

# Sets $exits for a whole run of the program, which includes a few to start and end the enclave.
count_exits() {
    before=$(status_field eexits)
    expect_status 0 switchless/app "$1" $calls
    exits=$(($(status_field eexits) - before))
    echo "$1: $exits exits"
}

for direction in ecalls ocalls; do
    count_exits plain-$direction
    [ $exits -ge $calls ] || fail "the counter missed plain $direction"
    count_exits $direction
    [ $exits -le 10 ] || fail "$calls switchless $direction made $exits exits"
done

# Mode p runs this with a marshalling buffer.
expect_status 0 switchless/app
