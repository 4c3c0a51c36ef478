#!/bin/sh
# suites: full
# Protected files in a real enclave that reaches its application through a buffer only.
set -eu

app=$PWD/protected-fs/app
cd "$TMPDIR"
motte exec --host-memory buffer -- "$app" streams
"$app" tampering 97
"$app" interruptions 17
