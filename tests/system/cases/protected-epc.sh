#!/bin/sh
# suites: core modes
# A hostile kernel module can neither find nor change a live enclave's secret. The same search
# finds it once the enclave has handed it out.
set -eu
. "$TEST_LIB"

load_probe
./physical-memory ordinary
epc=$(status_field epc_start)
epc_size=$(status_field epc_size)

mkfifo "$TMPDIR/questions" "$TMPDIR/answers"
keeper/app <"$TMPDIR/questions" >"$TMPDIR/answers" &
keeper=$!
exec 3>"$TMPDIR/questions" 4<"$TMPDIR/answers"
read -r secret <&4
ask() {
    echo "$1" >&3
    read -r answer <&4
    expect_equal "the secret" "$answer" intact
}

expect_equal "the listed enclave's process" "$(status_field pid)" "$keeper"
expect_equal "its mode" "$(status_field mode)" "$TEST_MODE"
expect_status 1 motte unload
expect_output "enclaves are alive"

blocked=$(status_field blocked_accesses)
expect_status 1 ./physical-memory search "$secret" "$epc" "$epc_size"
./physical-memory scribble "$epc" "$epc_size"
ask check
[ "$(status_field blocked_accesses)" -gt "$blocked" ] || fail "no blocked access was counted"

# Searching all of RAM takes minutes on Bochs.
if ! on_bochs; then
    expect_status 1 ./physical-memory search "$secret"
    ask reveal
    expect_status 0 ./physical-memory search "$secret"
fi

exec 3>&-
wait "$keeper"
