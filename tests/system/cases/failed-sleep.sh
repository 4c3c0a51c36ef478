#!/bin/sh
# suites: full last
# A hostile kernel asks the chipset for a state of sleep that does not exist, and so runs on. By
# then its enclaves are gone. `wiping` searches the RAM.
set -eu
. "$TEST_LIB"

control=0x$(sed -n 's/^ *\([0-9a-f]*\)-.*PM1a_CNT_BLK/\1/p' /proc/ioports)

mkfifo "$TMPDIR/questions" "$TMPDIR/answers"
keeper/app <"$TMPDIR/questions" >"$TMPDIR/answers" &
keeper=$!
exec 3>"$TMPDIR/questions" 4<"$TMPDIR/answers"
read -r _ <&4
echo spin >&3

expect_equal "the write" "$(try_in_kernel out "$control" 2 0x3c01)" ran
expect_status 0 motte log
expect_output "every enclave and key is wiped"
wait "$keeper" && fail "the enclave came to a normal end"
keeper/app </dev/null && fail "an enclave started after the wipe"

for _ in $(seq 100); do
    motte unload && break
    sleep 0.1
done
launch_again
echo check | keeper/app | grep -q -x intact
