#!/bin/sh
# suites: core modes
# With a marshalling buffer an enclave can neither reach its application's memory nor redirect it.
set -eu
. "$TEST_LIB"

expect_equal "the application" "$(motte exec --host-memory buffer -- confinement/app attacks)" protected
motte exec --host-memory buffer -- confinement/app limits
if [ "$TEST_MODE" != p ]; then
    expect_equal "the application" "$(confinement/app attacks)" exposed
fi
