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
cp /var/lib/dpkg/status "$work/status"
mapfile -t missing < <(apt-get install --simulate "$@" | awk '$1 == "Inst" && $3 !~ /^\[/ { print $2 }')
(cd "$work/archives" && apt-get download -qq "$@" "${missing[@]}")

rm -rf "$folder"
mkdir -p "$folder"
for package in "$work"/archives/*.deb; do
    dpkg-deb --extract "$package" "$folder"
done
touch "$folder/ready"
