#!/bin/sh
# Usage: reproduce.sh IMAGE
# Builds the monitor again from a copy of this source in another folder, and compares.
set -eu

image=$(realpath "$1")
source=$(realpath "$(dirname "$0")/..")
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT

tar -C "$source" --exclude=./build --exclude=./.git -cf - . | tar -C "$copy" -xmf -
mkdir -p "$copy/build/deps"
# The compiler's own libraries take long to build, and may have to be downloaded.
cp -R "$source/build/deps/rust-sysroot" "$copy/build/deps/"
MAKEFLAGS='' make --silent -C "$copy" SETUP=no --old-file="$copy/build/deps/rust-sysroot/flag" monitor
cmp "$image" "$copy/build/lib/motte/monitor.bin"
echo "reproduced: $(sha256sum <"$image" | cut -c -64)"
