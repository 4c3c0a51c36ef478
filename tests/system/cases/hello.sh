#!/bin/sh
# suites: core
# The first example runs, in an enclave that the monitor enters.
set -eu
. "$TEST_LIB"

before=$(status_field eenters)
expect_status 0 hello/app Ada Grace
expect_output '^Hello, Ada, from inside an enclave!$' '^Hello, Grace' 'by the enclave: 2$'
[ "$(status_field eenters)" -ge $((before + 4)) ] || fail "the monitor saw no calls"
