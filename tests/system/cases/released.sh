#!/bin/sh
# suites: full
# What a release built and signed runs with today's libsgx_urts and monitor, in every mode.
set -eu
for release in released/*/; do
    for mode in gu hu; do
        motte exec --mode $mode -- "$release/app" "$release/enclave.signed.so"
    done
    motte exec --host-memory buffer -- "$release/app" "$release/enclave.signed.so"
    "$release/app" "$release/p.signed.so"
done
