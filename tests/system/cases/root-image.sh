#!/bin/sh
# suites: run
# An application sees its image's files as they were built, and stops at a block that the host has changed.
set -eu
. "$TEST_LIB"

application=$TMPDIR/application
cp root-image/0.motte "$application"

# inside STATUS SCRIPT
inside() {
    expect_status "$1" motte run "$application" -- sh -ec "cd /files; $2"
}

inside 0 '
    stat -c "%a %u %g %s %Y" owned; cat link; head -c 2 zero | od -A n -t x1; stat -c %F fifo
    ls /list | wc -l; md5sum <numbers
    stat -c %h first; echo new >>first; rm first; echo 3 >/list/3; rm /list/4
    stat -c %h second; cat second /list/3; ls /list | wc -l'
expect_equal "what it sees" "$output" "$(printf '%s\n' '4750 70000 70001 6 1234567890' short ' 00 00' fifo \
    1000 "$(awk 'BEGIN { while (++n <= 131072) printf "%07d\n", n }' | md5sum)" 2 1 old new 3 999)"

# It would go on without the file, if it got an error.
script='echo started; grep -q revoked revoked || echo admitted; echo ended'
inside 0 "$script"
expect_equal "the output" "$output" "$(printf 'started\nended')"

offset=$(strings -t d "$application" | awk '/a revoked key/ { print $1; exit }')
printf A | dd of="$application" bs=1 seek="$offset" conv=notrunc 2>/dev/null
inside 0 'cat owned'
inside 125 "$script"
expect_output 'motte: block [0-9]* of the root image fails its integrity check'
case $output in *admitted* | *ended*) fail "it went on: $output" ;; esac
