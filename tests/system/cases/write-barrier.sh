#!/bin/sh
# suites: full
# Faults and dirty bits find the same few pages, and without either the collector loses objects.
set -eu
. "$TEST_LIB"

expect_status 0 write-barrier/app faults dirty-bits none
expect_output '^faults: 100 collections, \([1-9][0-9]\{3\}\) faults, \1 of [0-9]\{5\} .* 0 objects lost' \
    '^none: .* [1-9][0-9]* objects lost'
# shellcheck disable=SC2154 # expect_status sets it
pages=$(echo "$output" | awk '$1 == "faults:" { print $6 }')
expect_output "^dirty-bits: 100 collections, 0 faults, $pages of .* 0 objects lost"
