#!/bin/sh
# suites: core modes
# Each NMI reaches Linux exactly once, whether it strikes Linux, the monitor or an enclave.
set -eu
. "$TEST_LIB"

insmod "probe/$MOTTE_VM_KERNEL/cpu_probe.ko" send_nmis=1
status=0
calls/app || status=$?
rmmod cpu_probe
expect_equal "the application's status" "$status" 0

read -r sent received <<END
$(dmesg | sed -n 's/.*NMIs: \([0-9]*\) sent, \([0-9]*\) received/\1 \2/p' | tail -n 1)
END
echo "$sent NMIs"
[ "$sent" -gt 0 ] || fail "no NMI was sent"
expect_equal "the number of NMIs received" "$received" "$sent"
