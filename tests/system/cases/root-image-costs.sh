#!/bin/sh
# suites: icount
# Holds what docs/images.md gives for an application's start and for reading its image. It needs --icount,
# whose clock leaps ahead at each wait for a file of the host.
# timeout: 3600
set -eu
. "$TEST_LIB"

records=$TMPDIR/records
meter=$PWD/../bench/run/app
root=$(mktemp -d -p /run)
trap 'rm -r "$root"' EXIT
cp root-image/*.motte "$root"
cd "$root"
mkdir -p bin lib/x86_64-linux-gnu lib64 dev proc sys
cp "$(command -v motte)" bin
cp /lib64/ld-linux-x86-64.so.2 lib64
ldd bin/motte | awk '$2 == "=>" { print $3 }' | xargs -I {} cp {} lib/x86_64-linux-gnu
unset LD_LIBRARY_PATH

# measure VARIANT FILE ARGUMENT...
measure() {
    variant=$1 file=$2
    shift 2
    BENCH_UNIT=instructions "$meter" "$variant" start -- bin/motte run "$file" -- "$@" | tee -a "$records"
}

measure few 0.motte true
measure many 100000.motte true
measure one-mebibyte 100000.motte dd if=/unread of=/dev/null bs=64k count=16 status=none
measure five-mebibytes 100000.motte dd if=/unread of=/dev/null bs=64k count=80 status=none

instructions() {
    recorded start "$1" instructions
}

awk "BEGIN {
    print \"start growth ratio=\" $(instructions many) / $(instructions few)
    print \"read block instructions=\" ($(instructions five-mebibytes) - $(instructions one-mebibyte)) / 1024
}" | tee -a "$records"
expect_between start growth ratio 0.95 1.05
expect_between read block instructions 10e3 300e3
