#!/bin/sh
# suites: small-epc
# Two enclaves with two threads each do not fit in the EPC together, and compute the right result.
set -eu
. "$TEST_LIB"

expect_status 0 paging/app 2 4400 2 'motte status --json'
expect_output '"evicted_pages": [1-9]'
