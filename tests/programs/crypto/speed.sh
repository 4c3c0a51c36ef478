#!/bin/sh
# Compares the simulated enclave of the application $1 with `openssl speed`, on 16 KiB blocks.
set -eu

printf '%-12s %13s %13s %6s\n' algorithm 'enclave MB/s' 'OpenSSL MB/s' ratio
for algorithm in aes-128-gcm sha256; do
    ours=$("$1" speed $algorithm)
    theirs=$(openssl speed -mr -seconds 1 -bytes 16384 -evp $algorithm 2>/dev/null | sed -n 's/^+F:.*://p')
    echo "$algorithm $ours $theirs" | awk '{ printf "%-12s %13.0f %13.0f %6.2f\n", $1, $2 / 1e6, $3 / 1e6, $2 / $3 }'
done
