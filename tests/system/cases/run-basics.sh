#!/bin/sh
# suites: core
# Static programs print the same under motte run as on Linux, with a vCPU for each of the server's CPUs.
set -eu
. "$TEST_LIB"

expect_same_in_enclave linux-programs/basics-static
expect_same_in_enclave busybox sh -c 'seq 3 | sort -r; (exit 3) || echo $?'
expect_status 0 motte run -- linux-programs/probes kernel
expect_equal "what a process reaches" "$(echo "$output" | grep -v 'in 0 ways')" "own memory: reached in 4 ways"
expect_status 0 motte run -- linux-programs/probes key
expect_output '^signals: 4 4 4 0$'
