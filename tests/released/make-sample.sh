#!/bin/sh
# Usage: make-sample.sh SDK FOLDER
# Builds the program here with a release's SDK. Never change a sample: add a folder for a new release.
set -eu
sdk=$(realpath "$1")
mkdir "$2"
folder=$(realpath "$2")
here=$(dirname "$(realpath "$0")")
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"

cp "$here"/*.c "$here/../programs/harness.h" .
"$sdk/bin/x64/sgx_edger8r" --search-path "$sdk/include" "$here/released.edl"
cc -Os -s -D_GNU_SOURCE -I"$sdk/include" app.c released_u.c -o "$folder/app" -L"$sdk/lib64" \
    -Wl,--whole-archive,-lsgx_uswitchless,--no-whole-archive -lsgx_urts -pthread
cc -Os -s -nostdinc -fpie -fvisibility=hidden -I"$sdk/include" -I"$sdk/include/tlibc" \
    enclave.c released_t.c -o enclave.so -nostdlib -L"$sdk/lib64" \
    -Wl,--whole-archive,-lsgx_trts,-lsgx_tswitchless,--no-whole-archive -lsgx_pthread -lsgx_tstdc \
    -Wl,-pie,-eenclave_entry,-Bstatic,-Bsymbolic,--no-undefined,--export-dynamic,--gc-sections
openssl genrsa -3 -out key.pem 3072
"$sdk/bin/x64/sgx_sign" sign -enclave enclave.so -config "$here/config.xml" -key key.pem \
    -out "$folder/enclave.signed.so"
