#!/bin/sh
# suites: small-epc
# Enclaves that do not fit in the EPC together compute the right result.
set -eu
. "$TEST_LIB"

expect_status 0 paging/app 'motte status --json'
expect_output '"evicted_pages": [1-9]'
