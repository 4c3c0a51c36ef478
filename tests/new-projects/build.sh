#!/bin/sh
# Usage: build.sh MOTTE LANGUAGE WORK OUTPUT
# Creates a project as a user would, runs it in simulation, and leaves its real build in OUTPUT.
set -eu
motte=$1 language=$2 work=$3 output=$4

# The project must find the SDK by itself.
unset SGX_SDK MAKEFLAGS MFLAGS MAKELEVEL
export CARGO_TARGET_DIR="$work/cargo"
project="$work/my $language project"

rm -rf "$project"
mkdir -p "$work" "$output"
"$motte" new "$project" --lang "$language" >/dev/null
cd "$project"

if [ "$language" = rust ]; then
    SGX_MODE=SIM cargo run --quiet >"$output/simulation.txt"
    SGX_MODE=HW cargo build --quiet
    install -s "$CARGO_TARGET_DIR/debug/app" "$output"
else
    make --silent SGX_MODE=SIM >/dev/null
    ./app >"$output/simulation.txt"
    make --silent SGX_MODE=HW >/dev/null
    make --question SGX_MODE=HW
    install enclave.signed.so app "$output"
fi
