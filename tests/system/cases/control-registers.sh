#!/bin/sh
# suites: core last
# Linux can use XCR0 and CR0 as on a bare CPU. On Intel it cannot turn VMX on, as it can
# once the monitor has gone.
set -eu
. "$TEST_LIB"

# expect_outcome OPTIONS NAME=Y|N...
expect_outcome() {
    # shellcheck disable=SC2086 # a list of options
    insmod "probe/$MOTTE_VM_KERNEL/cpu_probe.ko" $1
    shift
    expect_status 0 sh -c 'cd /sys/module/cpu_probe/parameters && grep . ./* | tr : ='
    rmmod cpu_probe
    expect_output "$@"
}

expect_outcome '' sets_xcr0=Y sets_bad_xcr0=N disables_caches=Y

if grep -q GenuineIntel /proc/cpuinfo; then
    expect_outcome try_vmx=1 sets_vmxe=N reads_capabilities=N
    motte unload
    expect_outcome try_vmx=1 sets_vmxe=Y reads_capabilities=Y
    launch_again
fi
