#!/bin/sh
# suites: small-epc
# timeout: 900
# Linux's SGX selftest. Two of its cases build an enclave larger than the EPC.
set -eu
. "$TEST_LIB"

cd linux-selftest
expect_status 0 ./test_sgx
expect_output 'Totals: pass:16 fail:0 xfail:0 xpass:0 skip:0 error:0'
echo "$output"
