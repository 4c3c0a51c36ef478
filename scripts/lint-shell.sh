#!/bin/sh
# Runs shellcheck on every shell script of the project.
set -eu
cd "$(dirname "$0")/.."

find . \( -name build -o -name target -o -name .git \) -prune -o \
    -type f \( -name '*.sh' -o -path ./.ci/run \) -exec shellcheck {} +
