#!/bin/sh
# suites: full modes
# Enclaves that crash, loop, are killed or do not fit harm nothing, and leave no page behind.
set -eu
. "$TEST_LIB"

free=$(status_field epc_free_pages)
[ "$free" -gt 0 ] || fail "no EPC is free"
mishaps/app
expect_equal "free EPC" "$(status_field epc_free_pages)" "$free"
