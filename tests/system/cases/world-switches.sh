#!/bin/sh
# suites: qemu
# Without cli/src/vm/qemu_mend.c this ends QEMU's server, if its two CPUs really run at once.
exec ./world-switches 50000
