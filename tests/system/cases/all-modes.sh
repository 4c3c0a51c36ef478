#!/bin/sh
# suites: full
# Enclaves of all three modes run at the same time.
set -eu

jobs=
for program in calls tcs exceptions; do
    "$program/app" &
    jobs="$jobs $!"
    motte exec --mode hu -- "$program/app" &
    jobs="$jobs $!"
    TEST_MODE=p "$program/app" &
    jobs="$jobs $!"
done
for job in $jobs; do
    wait "$job"
done
