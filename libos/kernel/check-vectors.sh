#!/bin/bash
# Checks a kernel's image: only the cipher may use a vector register, since only its caller saves the process's.
set -euo pipefail

objdump --disassemble --demangle --no-show-raw-insn "$1" | awk '
    /^[0-9a-f]+ </ { name = $0 }
    /%[xyz]mm[0-9]/ && name !~ /libos_aes_gcm|aes::|aes_gcm::|polyval::|ghash::|ctr::|cipher::|universal_hash::|aead::|hybrid_array::/ {
        if (!(name in seen)) print "It uses a vector register: " name
        seen[name] = failed = 1
    }
    END { exit failed }'
