#!/bin/sh
# suites: run
# A built application is a production enclave, and takes from its host only what its manifest names.
# shellcheck disable=SC2016 # for the shell inside
set -eu
. "$TEST_LIB"

key=$(realpath ../test-signing-key.pem) resign=$PWD/resign
cd "$TMPDIR"
mkdir -p root/bin root/etc
cp /bin/busybox root/bin
ln -s busybox root/bin/sh
echo "a line that only the image has" >root/etc/motd
echo "from the host" >offered

# build MANIFEST SCRIPT makes `app`.
build() {
    printf '%s\n' "$1" >app.toml
    expect_status 0 motte build --from root --output app --key "$key" --manifest app.toml -- sh -c "$2" sh
}

probe='echo "$(cat)|${OFFER-}|$*|$(cat /etc/offered 2>/dev/null)|$(ls /usr 2>/dev/null)|$(id -u)"; echo said >&2; exit 7'
build '' "$probe"
expect_output '^MRENCLAVE  *[0-9a-f]\{64\}$'
expect_status 7 env OFFER=1 motte run app <offered
expect_equal "what it gets by default" "$output" "|||||0
said"
expect_status 125 motte run app -- more
expect_output 'takes no arguments'
expect_status 125 motte run app --publish 8080:80
expect_output 'does not name port 80'

build 'user = 9
[host]
stdin = true
arguments = true
variables = ["OFFER"]
files = ["/etc/offered"]
stderr = false
exit_status = false' "$probe"
expect_status 0 env OFFER=1 motte run app --host-file /etc/offered=offered -- more <offered
expect_equal "what it gets when it is named" "$output" "from the host|1|more|from the host||9"

# waits_for SIGNAL STATUS DEBUG
waits_for() {
    rm -f ready
    motte run app >ready &
    await $! test -s ready
    expect_status 0 motte status --json
    expect_output "\"debug\": $3"
    kill -USR1 $!
    kill "-$1" $!
    wait $! && status=0 || status=$?
    expect_equal "the status after $1" "$status" "$2"
}
waiter='trap "exit 8" USR1; trap "exit 9" TERM; echo ready; while :; do sleep 1 & wait; done'
build '' "$waiter"
waits_for TERM 143 false
build 'debug = true
host.signals = ["TERM"]' "$waiter"
waits_for TERM 9 true

# Only the manifest's limit ends a single process. If the host withholds memory, all end.
hog='tail /dev/zero; echo went on'
build 'memory = "16M"' "$hog"
expect_status 0 motte run app
expect_output 'out of memory: killed process [0-9]*,' 'went on'
build 'memory = "64G"' "$hog"
expect_status 125 motte run app
expect_output 'no more enclave memory'

build '' 'yes; echo went on >&2'
expect_equal "the output up to a closed pipe" "$({ motte run app | head -n 1; } 2>&1)" y
build '' 'for _ in 1 2 3; do echo lost || echo noticed >&2; sleep 0.1; done'
expect_status 125 sh -c 'motte run app >/dev/full'
echo "$output" | grep -q noticed && fail "the program saw the host's error"

# A resolver on loopback is the host's only in the host's own file.
echo 'nameserver 127.0.0.1' >root/etc/resolv.conf
build '' 'cat /etc/resolv.conf'
expect_equal "the image's resolver" "$(motte run app)" 'nameserver 127.0.0.1'
build 'host.files = ["/etc/resolv.conf"]' 'cat /etc/resolv.conf'
expect_equal "the host's resolver" "$(motte run app --host-file /etc/resolv.conf=root/etc/resolv.conf)" 'nameserver 169.254.1.2'

# Root's own signature gives the same MRENCLAVE. That runs only without volumes, and only with the same settings.
build '' 'echo ran'
"$resign" app
expect_equal "the output under another signer" "$(motte run app)" ran
"$resign" app evictable
expect_status 125 motte run app
expect_output 'not the one that it was built with'
build 'volumes = ["/data"]' 'echo ran'
"$resign" app
expect_status 125 motte run app --volume /data=volume
expect_output 'not the one that it was built with'

# One changed byte of the image stops it before the program has seen that block.
build '' 'cat /etc/motd; echo went on'
expect_status 0 motte run app
expect_output 'only the image has' 'went on'
expect_status 0 motte policy --development --allow-weakness reset,suspend --enclave app
expect_output "$(motte inspect app | sed -n 's/^MRENCLAVE *//p')"
offset=$(strings -t d app | awk '/only the image has/ { print $1 }')
printf O | dd of=app bs=1 seek="$offset" conv=notrunc status=none
expect_status 125 motte run app
echo "$output" | grep -q -e 'the image has' -e 'went on' && fail "it went on: $output"
expect_status 1 motte inspect app
