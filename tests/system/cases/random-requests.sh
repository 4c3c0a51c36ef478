#!/bin/sh
# suites: small-epc
# timeout: 3600
# $1 random hypercalls, ioctls and leaves leave the machine healthy.
set -eu
. "$TEST_LIB"

load_hypercall_probe
RANDOM_REQUESTS=${1:-3000} RANDOM_SEED=${1:-1} ./stock-interface random
