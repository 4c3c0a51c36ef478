#!/bin/sh
# suites: full modes
# Enclaves that crash, loop, are killed or do not fit harm nothing, and leave no page behind.
set -eu
. "$TEST_LIB"

free=$(status_field epc_free_pages)
[ "$free" -gt 0 ] || fail "no EPC is free"
# Filling the EPC is slow, and ends before a mode is chosen.
if [ "$TEST_MODE" = gu ]; then mishaps/app fill; else mishaps/app; fi
expect_equal "free EPC" "$(status_field epc_free_pages)" "$free"
