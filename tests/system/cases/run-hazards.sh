#!/bin/sh
# suites: run
# What the host may choose does not lead the kernel of motte run astray. The case kernel-leaves tries LSTAR.
set -eu
. "$TEST_LIB"

# attack NAME PROGRAM...
attack() {
    name=$1
    shift
    expect_status 0 ./hostile-runner "$name" ../lib/motte/libos.elf -- "$@"
}

attack second-entry linux-programs/probes spin
expect_output 'the second entry was refused'
attack second-entry-undefended linux-programs/probes spin
expect_output "ring 0 has started on a process's page table"

# No flag keeps interrupts out of ring 0, and it needs none.
attack interrupts linux-programs/basics-static
expect_output '^job_control' 'in ring 0: [1-9][0-9]' 'in ring 3: [1-9][0-9]'

attack unmeasured linux-programs/basics-static 0
expect_output 'starts as 0xa5a5a5a5a5a5a5a5$' 'ends as 0x0$'

attack clocks linux-programs/probes clocks
expect_output 'the monotonic clock went back: 0' 'the real time went back: 1'

attack registers linux-programs/probes sleep_with_secret
expect_output 'the probe finds 1 in its own registers' 'the exits have leaked 0'

# The host sets PKRU and TSC_AUX. Programs have no PKRU, and getcpu does not ask TSC_AUX.
expect_status 0 taskset 2 linux-programs/probes host_registers
expect_output 'RDPKRU: signal 0' 'getcpu: 1'
expect_status 0 taskset 2 motte run -- linux-programs/probes host_registers
expect_output 'RDPKRU: signal 4' 'TSC_AUX: 1' 'getcpu: 0'
