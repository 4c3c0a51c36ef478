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
expect_each_nmi_once
