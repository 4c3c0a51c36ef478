#!/bin/sh
# suites: full modes
# Rust enclaves: the example, and each part of the crates with both kinds of host memory.
# `make simulate-rust` runs this in simulation too.
# shellcheck source=tests/system/lib.sh
. "$TEST_LIB"

cd rust || exit
enclave=first.signed.so
memories='shared buffer'
if [ "${TEST_MODE-}" = p ]; then
    enclave=p.signed.so
    memories=buffer
fi

expect_status 0 ./vault
expect_output '^enclave: checking guess 2$' '^battery staple: wrong$' '^correct horse: right$'

for memory in $memories; do
    expect_status 0 env MOTTE_HOST_MEMORY="$memory" ./rust-checks "$enclave" second.signed.so
    expect_output '^enclave panicked at .*lib.rs' '^debug message$'
    case $output in
    *'secret message'*) fail "a production enclave showed its panic: $output" ;;
    esac
done
