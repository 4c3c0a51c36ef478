# shellcheck shell=sh
# Helpers for the cases in which built applications use the example's key service, on the same server.

# shellcheck source=lib.sh
. "$TEST_LIB"

programs=$PWD
signing_key=$(realpath ../test-signing-key.pem)
cd "$TMPDIR" || exit
mkdir -p root/bin
cp /bin/busybox root/bin
ln -s busybox root/bin/sh
"$programs/key-service/key-service" enclave >service.so

# policy FILE writes FILE.toml. The boots that many cases share are development launches.
policy() {
    motte policy --development --allow-weakness reset,suspend,cpu --enclave "$1" >"$1.toml"
}

# start_service NAME PORT leaves its process in $service.
start_service() {
    : >"$1.log"
    "$programs/key-service/key-service" --new "127.0.0.1:$2" "$1.sealed" >"$1.log" 2>&1 &
    service=$!
    (await $service grep -q listening "$1.log") || fail "$(cat "$1.log")"
}

stop() {
    kill "$@"
    for process; do :; done
    wait "$process" || true
}

# client REQUEST...
client() {
    "$programs/key-service/key-client" service.so.toml "127.0.0.1:$service_port" "$@"
}

# build FILE SCRIPT reads the manifest from stdin.
build() {
    cat >"$1.manifest"
    expect_status 0 motte build --from root --output "$1" --key "$signing_key" --manifest "$1.manifest" -- sh -c "$2" sh
}

# The start of a manifest's table for the service.
service_table() {
    printf '[key_service]\naddress = "169.254.1.2:%s"\npolicy = "service.so.toml"\nidentity = "%s"\n' \
        "$service_port" "$identity"
}

policy service.so
service_port=$(unused_ports 1)
start_service true "$service_port"
trap 'kill $service 2>/dev/null || true' EXIT
KEY_TOKEN=$(client create)
export KEY_TOKEN
identity=$(client identity)
