#!/bin/sh
# suites: full
# No page table that a hostile kernel forges leads an enclave to the EPC or the monitor. The same
# tables do lead it to ordinary memory.
set -eu

insmod "probe/$MOTTE_VM_KERNEL/table_probe.ko"
for mode in gu hu; do
    motte exec --mode $mode -- ./stock-interface host-tables
done
rmmod table_probe
