#!/bin/bash
# Usage: simulate.sh SIMULATOR PROGRAM...
# Each program must print the same on the simulated kernel as on Linux. Only the simulator checks each
# call's heap reservation.
set -euo pipefail

simulator=$1
shift
for program; do
    on_linux=$("$program" </dev/null)
    simulated=$("$simulator" -- "$program" </dev/null)
    diff --label "$program on Linux" --label simulated <(echo "$on_linux") <(echo "$simulated")
done
