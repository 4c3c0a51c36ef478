#!/bin/sh
# suites: core
# What a runtime that was built for SGX hardware sees: CPUID, the device, the vDSO and exact faults.
set -eu

for mode in gu hu; do
    motte exec --mode $mode -- ./stock-interface cpuid loading faults occlum
done
