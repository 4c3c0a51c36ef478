#!/bin/bash
# Runs pg_regress's standard schedule in a built application, against a server whose data is on a volume.
# A second run of the application then reads the whole cluster back.
#
# Usage: postgres-regress.sh ROOT    ROOT has PostgreSQL, and its tests in /suites/postgresql.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
build=$(realpath "$here/../../build")
root=$(realpath "$1")
export PATH=$build/bin:$PATH
# shellcheck source=../system/lib.sh
. "$here/../system/lib.sh"

mkdir -p "$build/services/regress"
cd "$build/services/regress"
trap 'rm -f regress.motte' EXIT
motte build --from "$root" --key "$build/test-signing-key.pem" --output regress.motte --user nobody --volume /data \
    --cpus 2 -- /bin/sh -c "$(cat "$here/postgres-regress-inside.sh")" >/dev/null

motte vm --epc 768M --memory 2G -- sh -c 'for _ in 1 2; do "$@" || exit; done' - \
    motte run regress.motte --volume /data=/run/data.volume </dev/null 2>&1 | tee log

output=$(cat log)
expect_output '^ All 2[0-9][0-9] tests passed' '^Bad checksums: *0$'
echo "all passed ($SECONDS s)"
