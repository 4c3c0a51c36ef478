#!/bin/sh
# suites: full
# Root finds a database's secret in physical memory, unless the database is in an enclave.
set -eu
. "$TEST_LIB"

expect_status 0 sh sqlite/demo.sh sqlite . "SELECT 6 * 7, '\$HOME; \"quoted\"' -- no semicolon"
expect_output '^ *42|.HOME; "quoted"$' 'With an enclave: secret NOT FOUND' \
    'Without an enclave: secret FOUND: [0-9A-F]\{32\},' '^ *2  *1 busybox$'
