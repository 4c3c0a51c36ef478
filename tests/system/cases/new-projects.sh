#!/bin/sh
# suites: full
# What `motte new` creates runs under the monitor, and says the same as in simulation.
set -eu
# shellcheck source=tests/system/lib.sh
. "$TEST_LIB"

for language in c c++ rust; do
    before=$(status_field eenters)
    expect_status 0 "new-projects/$language/app"
    expect_equal "the output of the $language project" "$output" \
        "$(cat "new-projects/$language/simulation.txt")"
    expect_output 'Hello, world, from inside\|correct horse: right'
    [ "$(status_field eenters)" -gt "$before" ] || fail "the $language project ran in no enclave"
done
