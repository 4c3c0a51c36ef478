#!/bin/sh
# suites: small-epc
# An evicted page that is changed, swapped with another or replayed is refused.
set -eu
. "$TEST_LIB"

load_hypercall_probe
./stock-interface evicted
