#!/bin/sh
# suites:
# timeout: 900
# examples/python gives its members the mean, once each has sent one number, and tells the host nothing.
set -eu
. "$TEST_LIB"

example=$(realpath ../services/python)
cd "$TMPDIR"

# as CLIENT ARGUMENT...
as() {
    client=$example/$1
    shift
    curl --silent --show-error --fail-with-body --noproxy '*' --cacert server.pem --cert "$client.pem" \
        --key "$client.key" "$@" https://localhost:7011/
}

motte policy --development --allow-weakness reset,suspend,cpu --enclave "$example/python.motte" >policy.toml
motte run "$example/python.motte" --publish 7011:8443 >log 2>&1 &
await $! motte verify --connect localhost:7011 --policy policy.toml --save-certificate server.pem

! as stranger --data 1 || fail "a stranger was counted"
for number in '' x -1 100 1234567890123456789; do
    expect_status 22 as ann --data "$number"
    expect_output 'Send a whole number'
done
expect_status 0 as ann --data 000000000000000100
expect_status 22 as ann --data 000000000000000200
expect_status 0 as bob --data 000000000000000050
expect_status 22 as bob
expect_output 'Waiting for 1 of 3'
expect_status 0 as eve --data 000000000000000031
expect_status 0 as bob
expect_output '^60.33 *$'
expect_equal "what the host has seen" "$(cat log)" ''
kill $!
wait $! || true
