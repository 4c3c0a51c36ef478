#!/bin/bash
# Usage: simulate.sh BUILD SIMULATOR
# Runs the case run-volumes on the simulator.
set -euo pipefail

build=$(realpath "$1")
system=$(realpath "$(dirname "$0")/../system")
SIMULATOR=$(realpath "$2")
TMPDIR=$(mktemp --directory)
trap 'rm -rf "$TMPDIR"' EXIT
export SIMULATOR TMPDIR TEST_LIB=$system/lib.sh PATH=$build/bin:$PATH
cd "$build/system-tests"
"$system/cases/run-volumes.sh"
