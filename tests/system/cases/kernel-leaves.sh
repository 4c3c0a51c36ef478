#!/bin/sh
# suites: core
# A kernel in a P-enclave gets CPUID, SYSCALL, upcalls, TLB shootdown and batches of pages. Linux
# writes SYSCALL's MSRs freely, but neither chooses that kernel's entry point nor loses its own.
set -eu
. "$TEST_LIB"

STAR=0xc0000081 LSTAR=0xc0000082 CSTAR=0xc0000083 FMASK=0xc0000084 EFER=0xc0000080

msrs() {
    for msr in $STAR $LSTAR $CSTAR $FMASK $EFER; do
        try_in_kernel read "$msr"
    done
}

# The enclave runs on this CPU too.
taskset -p 1 $$ >/dev/null
expect_equal "a write to LSTAR" "$(try_in_kernel flip $LSTAR 0x1000)" changed
before=$(msrs)
./hostile-enclaves kernel "$(try_in_kernel read $LSTAR)" && status=0 || status=$?
expect_equal "the list of Linux's MSRs" "$(msrs)" "$before"
rmmod policy_probe
exit "$status"
