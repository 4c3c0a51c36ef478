#!/bin/bash
# Usage: rust-sysroot.sh TARGET DIR
# Makes sure that rustc can build for TARGET, and writes the --sysroot flag that it needs to
# DIR/flag. Where rustup cannot add the target, its libraries are built from their source.
set -euo pipefail

target=$1
mkdir -p "$2"
sysroot=$(cd "$2" && pwd -P)
installed=$(rustc --print sysroot)

if [ -d "$installed/lib/rustlib/$target" ] || timeout 120 rustup target add "$target" >/dev/null 2>&1; then
    echo "--sysroot=$installed" >"$sysroot/flag"
    exit
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
version=$(rustc --version | cut -d' ' -f2)
echo "Building Rust's library for $target"
library=lib/rustlib/src/rust/library
source=$installed
if [ ! -d "$source/$library" ]; then
    conda=$(command -v micromamba || command -v mamba || command -v conda) || {
        echo "Rust has no $target target and no source: run 'rustup target add $target', or install micromamba" >&2
        exit 1
    }
    source=$work/source
    "$conda" create --yes --quiet --prefix "$source" --override-channels --channel conda-forge \
        --no-deps "rust-src=$version" >/dev/null
fi
cd "$source/$library"

libraries=$sysroot/lib/rustlib/$target/lib
rm -rf "$libraries"
mkdir -p "$libraries"
case $target in
*-none) package=alloc ;;
*-fortanix-*)
    # Only a test uses it, so it is built as cheaply as can be, and for programs that never unwind.
    package=std
    export CARGO_PROFILE_RELEASE_OPT_LEVEL=0 STD_ENV_ARCH=x86_64
    printf 'void _Unwind_%s(void) { __builtin_trap(); }\n' Resume Backtrace FindEnclosingFunction SetGR SetIP \
        Get{IP,IPInfo,CFA,TextRelBase,DataRelBase,LanguageSpecificData,RegionStart} |
        cc -x c -c -o "$work/unwind.o" -
    ar crs "$libraries/libunwind.a" "$work/unwind.o"
    # rustc looks for rust-lld in the sysroot.
    ln -sfn "$installed/lib/rustlib/$(rustc --print host-tuple)" "$sysroot/lib/rustlib/"
    ;;
esac

# The standard library always uses unstable features; Motte's own code does not.
RUSTC_BOOTSTRAP=1 CARGO_TARGET_DIR="$work/target" \
    RUSTFLAGS="-Zforce-unstable-if-unmarked -Cembed-bitcode=yes --remap-path-prefix=$PWD=/rust/library" \
    cargo build --quiet --locked --release --package "$package" --features compiler-builtins-mem --target "$target"
cp "$work/target/$target/release/deps/"*.{rlib,rmeta} "$libraries"
echo "--sysroot=$sysroot" >"$sysroot/flag"
