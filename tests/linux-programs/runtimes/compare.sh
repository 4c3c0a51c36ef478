#!/bin/sh
# Usage: compare.sh USR JDK
# The part of run.sh that runs on the emulated server.
set -eu
here=$(dirname "$0")
# shellcheck source=../../system/lib.sh
. "$here/../../system/lib.sh"

try() {
    name=$1
    shift
    expect_same_in_enclave "$@"
    printf '%s\npassed %s\n' "$output" "$name"
}

try Go ./go-program
# Debian's Node reads its own modules from /usr/share.
mount -t overlay overlay -o "lowerdir=$1/share:/usr/share" /usr/share
try Node "$1/bin/node" "$here/program.js"
try Java "$2/bin/java" -Xmx64m -XX:TieredStopAtLevel=1 Program

expect_status 0 /usr/bin/python3 "$here/shell.py" bash --norc
expect_status 0 /usr/bin/python3 "$here/shell.py" motte run -- bash --norc
printf '%s\npassed an interactive shell\n' "$output"
