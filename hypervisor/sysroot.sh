#!/bin/bash
# Usage: sysroot.sh DIR
# Makes sure that rustc can build for x86_64-unknown-none, and writes the --sysroot flag that
# it needs to DIR/flag. Where rustup cannot add the target, `core` is built from its source.
set -euo pipefail

target=x86_64-unknown-none
mkdir -p "$1"
sysroot=$(cd "$1" && pwd -P)
installed=$(rustc --print sysroot)

if [ -d "$installed/lib/rustlib/$target" ] || timeout 120 rustup target add $target >/dev/null 2>&1; then
    echo "--sysroot=$installed" >"$sysroot/flag"
    exit
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
version=$(rustc --version | cut -d' ' -f2)
echo "Building Rust's core library for $target"
library=lib/rustlib/src/rust/library
if [ ! -d "$installed/$library" ]; then
    conda=$(command -v micromamba || command -v mamba || command -v conda) || {
        echo "Rust has no $target target and no source: run 'rustup target add $target', or install micromamba" >&2
        exit 1
    }
    installed=$work/source
    "$conda" create --yes --quiet --prefix "$installed" --override-channels --channel conda-forge \
        --no-deps "rust-src=$version" >/dev/null
fi
cd "$installed/$library"

# The standard library always uses unstable features; Motte's own code does not.
RUSTC_BOOTSTRAP=1 CARGO_TARGET_DIR="$work/target" \
    RUSTFLAGS="-Zforce-unstable-if-unmarked -Cembed-bitcode=yes --remap-path-prefix=$PWD=/rust/library" \
    cargo build --quiet --locked --release --package alloc --features compiler-builtins-mem --target $target
libraries=$sysroot/lib/rustlib/$target/lib
rm -rf "$libraries"
mkdir -p "$libraries"
cp "$work/target/$target/release/deps/"*.{rlib,rmeta} "$libraries"
echo "--sysroot=$sysroot" >"$sysroot/flag"
