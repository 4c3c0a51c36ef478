#!/bin/bash
# Unpacks Debian 12's packages, with those that they depend on, into a root for `motte build`.
# It needs no privileges, and runs none of the packages' scripts. apt verifies what it downloads.
#
# Usage: debian-root.sh FOLDER PACKAGE...    FOLDER must be new, and appears whole or not at all.
set -euo pipefail
# shellcheck source=../scripts/debian-suite.sh
. "$(dirname "$(realpath "$0")")/../scripts/debian-suite.sh"

[[ $# -ge 2 && $1 != -* ]] || { echo "usage: debian-root.sh FOLDER PACKAGE..." >&2 && exit 2; }
[[ ! -e $1 ]] || { echo "debian-root.sh: $1 exists already" >&2 && exit 1; }

umask 022
folder=$(realpath "$1")
work=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$work"' EXIT
root=$work/root

# shellcheck disable=SC2016 # apt's own syntax
security=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian-Security' | sed -n 1p)
use_debian_suites "$work/apt" bookworm
if [[ -n $security ]]; then
    sed -i "p; s|] .*|] $security bookworm-security main|" "$work/apt/sources.list"
    apt-get update -qq --error-on=any
else
    echo "debian-root.sh: apt's lists name no source of security updates, so the root lacks the latest" >&2
fi
apt-get install -qq --yes --download-only -- base-passwd coreutils dash libc-bin usr-is-merged "${@:2}" >/dev/null

mkdir -p "$root"/usr/{bin,sbin,lib,lib64}
ln -s usr/{bin,sbin,lib,lib64} "$root"
install -d -m 1777 "$root"/{tmp,var/tmp}
for package in "$work"/apt/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink --directory "$root" \
        --exclude='./usr/share/'{info,locale,man}
done

# What the scripts of base-passwd, libc-bin, netbase and tzdata would do.
cp "$root/usr/share/base-passwd/passwd.master" "$root/etc/passwd"
cp "$root/usr/share/base-passwd/group.master" "$root/etc/group"
cp "$root/usr/share/libc-bin/nsswitch.conf" "$root/etc"
printf '%s localhost\n' 127.0.0.1 ::1 >"$root/etc/hosts"
[[ ! -d $root/usr/share/zoneinfo ]] || ln -s /usr/share/zoneinfo/UTC "$root/etc/localtime"
mv -T "$root" "$folder"
