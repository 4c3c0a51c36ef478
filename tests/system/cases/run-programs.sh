#!/bin/sh
# suites: run
# timeout: 600
# Each form of ELF program, shell scripts and Python print the same under motte run as on Linux.
set -eu
. "$TEST_LIB"

for form in static-pie fixed pie musl-static musl-dynamic; do
    expect_same_in_enclave "linux-programs/basics-$form"
done
expect_same_in_enclave linux-programs/regressions
expect_same_in_enclave linux-programs/busybox.sh
export PATH=/usr/bin:"$PATH"
expect_same_in_enclave linux-programs/bash.sh
openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout - -out - >"$TMPDIR/test.pem" 2>/dev/null
expect_same_in_enclave /usr/bin/python3 linux-programs/python.py "$TMPDIR/test.pem"
