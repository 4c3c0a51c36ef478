#!/bin/sh
# suites: full
# The call, thread, exception and SQLite cases pass with all three modes running at the same time.
set -eu

jobs=
for name in calls tcs exceptions sqlite; do
    for mode in gu hu p; do
        mkdir "$TMPDIR/$name-$mode"
        TEST_MODE=$mode MOTTE_MODE=$mode TMPDIR=$TMPDIR/$name-$mode sh "$(dirname "$0")/$name.sh" &
        jobs="$jobs $!"
    done
done
for job in $jobs; do
    wait "$job"
done
