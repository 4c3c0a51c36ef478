#!/bin/sh
# suites: full
# timeout: 900
# An enclave's threads get the right result while Linux swaps, unmaps, remaps, protects and
# copies on write the host pages that they are using.
set -eu

insmod "restless-memory/$MOTTE_VM_KERNEL/brd.ko" rd_nr=1
mkswap /dev/ram0
swapon /dev/ram0
trap 'swapoff /dev/ram0 && rmmod brd' EXIT
for mode in gu hu; do
    motte exec --mode $mode -- restless-memory/app
done
