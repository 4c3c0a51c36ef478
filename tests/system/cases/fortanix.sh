#!/bin/sh
# suites: full
# Fortanix's own runner runs a program with threads and TCP sockets that was built for SGX hardware.
set -eu
. "$TEST_LIB"

# The runner reads it a few bytes at a time, which is slow on the shared folder.
cp fortanix/primes.sgxs "$TMPDIR"
mkfifo "$TMPDIR/input" "$TMPDIR/output"
for mode in gu hu; do
    motte exec --mode $mode -- fortanix/ftxsgx-runner "$TMPDIR/primes.sgxs" <"$TMPDIR/input" >"$TMPDIR/output" &
    exec 3>"$TMPDIR/input" 4<"$TMPDIR/output"
    read -r answer <&4
    expect_equal "the answer" "$answer" "430 primes below 3000"
    expect_equal "the enclave's mode" "$(status_field mode)" $mode
    # The runner never passes on the end of its input.
    echo >&3
    wait $!
    exec 3>&- 4<&-
done
