#!/bin/sh
# Usage: check-archive.sh ARCHIVE
# Fails if the archive holds an instruction that faults in an enclave, or reads
# the thread structure of the C library for which it was compiled. Only two
# words of that structure are common to all: its own address, and the stack
# canary at 0x28. musl's members use no thread-local variables, so they have no
# business with the address either.
set -eu
objdump -d --no-show-raw-insn --no-addresses "$1" | awk '
    / file format / { member = $1; members++ }
    /^\t(syscall|sysenter|cpuid|rdtscp?|int)( |$)/ ||
    (/%fs:0x/ && !/%fs:0x28(,|$)/ && (member ~ /\.lo:$/ || !/%fs:0x0(,|$)/)) {
        print "not allowed in an enclave: " member $0 >"/dev/stderr"
        found = 1
    }
    END { exit found || !members }'
