#!/bin/sh
# debug.sh SDK: in the simulation folder, sgx-gdb stops in the enclave and shows its variables.
set -eu

output=$("$1/bin/sgx-gdb" -nx -batch -ex 'break enclave.c:add' -ex run -ex backtrace ./app 2>&1)
printf '%s\n' "$output" | grep -q '#0 .*add (a=.*40, b=.*2) at .*enclave.c' || {
    printf '%s\n' "$output" >&2
    exit 1
}
