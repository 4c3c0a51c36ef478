#!/bin/sh
# suites: full modes
# Every feature of EDL, with both kinds of host memory. Mode p has only the buffer.
set -eu
. "$TEST_LIB"

if [ "$TEST_MODE" != p ]; then
    expect_status 0 edl/app
    expect_output 'works with shared'
fi
expect_status 0 motte exec --host-memory buffer -- edl/app
expect_output 'works with buffer' MarshalBufferSize
