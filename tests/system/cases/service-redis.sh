#!/bin/sh
# suites: run
# examples/redis serves only its own client, under a certificate that a policy accepts, and keeps a write through a kill.
set -eu
. "$TEST_LIB"

example=$(realpath ../services/redis) servers=$(realpath ../deps/servers)/usr
cd "$TMPDIR"

start() {
    motte run "$example/redis.motte" --volume /data=data.volume --publish 7010:6379 >"$1" 2>&1 &
    await $! grep -q 'Ready to accept connections' "$1"
}

verify() {
    motte verify --connect localhost:7010 --policy "$1" --save-certificate server.pem
}

# as CLIENT COMMAND...
as() {
    client=$example/$1
    shift
    LD_LIBRARY_PATH=$servers/lib/x86_64-linux-gnu "$servers/bin/redis-cli" -e -p 7010 --tls --cacert server.pem \
        --cert "$client.pem" --key "$client.key" "$@"
}

policy() { motte policy --development --allow-weakness reset,suspend,cpu --enclave "$1"; }
policy "$example/redis.motte" >right.toml
policy "$example/../../examples/hello/enclave.signed.so" >wrong.toml

start first.log
expect_status 1 verify wrong.toml
[ ! -e server.pem ] || fail "a rejected certificate was saved"
expect_status 0 verify right.toml
expect_status 1 as stranger set greeting forged
expect_equal "the reply" "$(as client set greeting confidential)" OK
kill -KILL $!
wait $! || true
! grep -e confidential -e appendonly data.volume || fail "the volume's file shows its content"

start second.log
expect_status 1 as client get greeting
expect_output 'certificate verify failed'
expect_status 0 verify right.toml
expect_equal "the value after the kill" "$(as client get greeting)" confidential
kill $!
wait $!
