#!/bin/sh
# suites: run
# timeout: 900
# The fuzzers of docs/run-fuzzing.md find nothing in a real enclave with several vCPUs. The argument is the
# number of seeds for each.
set -eu
. "$TEST_LIB"

runs=${1:-2}

fuzz() {
    expect_status 0 ./hostile-runner fuzz ../lib/motte --cpus 3 "$@" --seed 1
}

fuzz host fuzz/witness --control peer
fuzz system-calls fuzz/findings
fuzz host fuzz/witness --runs "$runs"
expect_output ' [1-9][0-9]* steps, [1-9][0-9]* lies, 0 findings'
fuzz system-calls fuzz/system-calls --runs "$runs"
expect_output ' [1-9][0-9]* steps, 0 lies, 0 findings'
