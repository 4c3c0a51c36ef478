#!/bin/bash
# Usage: fetch.sh FOLDER PACKAGE...
# Unpacks packages of this machine's Debian into FOLDER, with whatever they need that is not installed.
# Installing them would start their servers.
set -euo pipefail
# shellcheck source=../../scripts/debian-suite.sh
. "$(dirname "$0")/../../scripts/debian-suite.sh"

folder=$(realpath --canonicalize-missing "$1")
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
use_debian_suites "$work" "$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)"
needed=$(apt-get install --simulate --no-install-recommends "$@" | awk '$1 == "Inst" { print $2 }')
installed=$(dpkg-query --show --showformat '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p')
mapfile -t missing < <(comm -23 <(sort <<<"$needed") <(sort <<<"$installed"))
(cd "$work/archives" && apt-get download -qq "$@" "${missing[@]}")

rm -rf "$folder"
mkdir -p "$folder"
for package in "$work"/archives/*.deb; do
    dpkg-deb --extract "$package" "$folder"
done
touch "$folder/ready"
