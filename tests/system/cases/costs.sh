#!/bin/sh
# suites: icount
# Holds the exits and instructions of docs/performance.md. It needs --icount, and times nothing.
set -eu
. "$TEST_LIB"

records=$TMPDIR/records
BENCH_UNIT=instructions ../bench/measure.sh calls live:1 live:10 linux >"$records"
cat "$records"

# Timer interrupts, and the ECALL around a loop, add a fraction of an exit to each round.
while read -r experiment variant vm_exits ring_switches instructions; do
    expect_between "$experiment" "$variant" vm_exits "$vm_exits" "$vm_exits.2"
    expect_between "$experiment" "$variant" ring_switches "$ring_switches" "$ring_switches.2"
    expect_between "$experiment" "$variant" asynchronous_exits 0 0.1
    expect_between "$experiment" "$variant" instructions 100 "$instructions"
done <<LIMITS
ecall           gu 2 0 1000
ecall           hu 1 1 1000
ecall           p  2 0 1100
ocall           gu 2 0 900
ocall           hu 1 1 900
ocall           p  2 0 1000
invalid-opcode  gu 1 0 920
invalid-opcode  hu 0 1 880
invalid-opcode  p  0 0 210
barrier         gu 2 0 1500
barrier         hu 0 2 1550
barrier         p  0 0 250
copy            gu 2 0 4900
copy            hu 1 1 5000
LIMITS

for mode in gu hu p; do
    expect_between ecall $mode tlb_flushes 0 0.1
    expect_between one-of-10 $mode instructions 100 "$(recorded one-of-1 $mode instructions) * 1.05"
    expect_between each-of-10 $mode instructions 100 "$(recorded one-of-1 $mode instructions) * 1.07"
done
for experiment in system-call fork page-fault context-switch pipe; do
    expect_between $experiment monitor vm_exits 0 0
done
