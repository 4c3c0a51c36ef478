#!/bin/sh
# suites: run
# What passes between motte run and its caller.
set -eu
. "$TEST_LIB"

# shellcheck disable=SC2016 # for the shell inside
expect_equal "the output" "$(echo in | NAME='a b' motte run -- sh -c 'cat; echo "$NAME|$1|$PWD" >&2' - '*' 2>&1)" "in
a b|*|$PWD"
expect_status 7 motte run -- sh -c 'exit 7'
expect_status 127 motte run -- no-such-program
expect_output 'cannot run no-such-program'
printf 'not a program' >"$TMPDIR/text"
chmod +x "$TMPDIR/text"
expect_status 126 motte run -- "$TMPDIR/text"
expect_output 'neither a script nor'
expect_equal "what is left of stdin" "$(printf 'a\nb\n' | { motte run -- sh -c 'read -r line' && cat; })" b
polls='import fcntl, os, select, termios
os.set_blocking(0, False)
select.select([0], [], [])
print(fcntl.ioctl(0, termios.FIONREAD, bytes(4))[0], os.read(0, 9))
watch = select.poll()
watch.register(0, 0)
print(watch.poll())'
expect_equal "what polling finds" "$(echo ab | motte run -- /usr/bin/python3 -S -c "$polls")" "3 b'ab\n'
[(0, 16)]"
expect_equal "the start of endless output" "$(motte run -- yes | head -n 1)" y
expect_status 125 sh -c 'cd /sys/kernel/debug && motte run -- true'
expect_output 'does not see the current folder'
expect_status 125 sh -c 'motte run -- echo lost >/dev/full'

# Writes stay inside.
expect_equal "the file inside" "$(motte run -- sh -c "echo new >$TMPDIR/text; rm linux-programs/probes; cat $TMPDIR/text")" new
expect_equal "the host's file" "$(cat "$TMPDIR/text")" "not a program"
[ -e linux-programs/probes ] || fail "the host has lost a file"

motte run -- sh -c 'trap "exit 9" TERM; echo ready; sleep 100 & wait' >"$TMPDIR/ready" &
await $! test -s "$TMPDIR/ready"
expect_status 0 motte status --json
expect_output '"mode": "p"' '"debug": true'
kill $!
wait $! && fail "the signal was ignored"
expect_equal "the status after the signal" $? 9

expect_status 1 motte run -- unshare -m true
expect_output 'asked for unshare, which is not implemented'
expect_status 0 motte run --trace -- cat /dev/null
expect_output '^openat(AT_FDCWD, "/dev/null", 0, .*) = 3$' '^exit_group(0) = ?$'
