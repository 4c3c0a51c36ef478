#!/bin/bash
# Packs a file from `motte build` as a container image. The image holds it as /application.motte,
# and starts the `motte` that is on the PATH here.
#
# Usage: application-image.sh NAME:TAG FILE OUTPUT
set -euo pipefail

[[ $# == 3 ]] || { echo "usage: application-image.sh NAME:TAG FILE OUTPUT" >&2 && exit 2; }
motte=$(command -v motte) || { echo "application-image.sh: motte is not on the PATH" >&2 && exit 1; }
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT

cp -- "$2" "$root/application.motte"
install -D "$motte" "$root/bin/motte"
ldd "$motte" | grep -o '/[^ ]*' | xargs cp --parents --target-directory "$root"
"$(dirname "$0")/image.sh" "$1" "$root" /bin/motte "$3"
