#!/bin/sh
# Builds the monitor and the agent again from a copy of this source in another folder, and compares.
set -eu

source=$(realpath "$(dirname "$0")/..")
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT

tar -C "$source" --exclude=./build --exclude=./.git -cf - . | tar -C "$copy" -xmf -
mkdir -p "$copy/build/deps"
# The compiler's own libraries take long to build, and may have to be downloaded.
cp -R "$source/build/deps/rust-sysroot" "$copy/build/deps/"
MAKEFLAGS='' make --silent -C "$copy" SETUP=no --old-file="$copy/build/deps/rust-sysroot/flag" monitor agent
for file in monitor.bin motte-agent; do
    cmp "$source/build/lib/motte/$file" "$copy/build/lib/motte/$file"
    echo "reproduced $file: $(sha256sum <"$copy/build/lib/motte/$file" | cut -c -64)"
done
