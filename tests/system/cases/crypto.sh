#!/bin/sh
# suites: full
# Published vectors in a real enclave. Simulation runs them all; the emulator is slow, so a share.
set -eu

crypto/app vectors 1 <crypto/vectors.txt
crypto/app vectors 41 <crypto/wycheproof.txt
crypto/app interface
crypto/app keygen 128
