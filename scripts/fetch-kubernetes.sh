#!/bin/bash
# Downloads what `make test-kubernetes` runs, and unpacks it. Nothing is installed.
#
# Usage: fetch-kubernetes.sh FOLDER
#
# FOLDER receives:
#   bin/     Kubernetes from conda-forge, and Debian 12's containerd, runc and etcd
#   ready    a stamp; the folder appears whole or not at all
set -euo pipefail
# shellcheck source=debian-suite.sh
. "$(dirname "$0")/debian-suite.sh"

version=1.34.3

die() {
    echo "fetch-kubernetes: $*" >&2
    exit 1
}

[[ $# == 1 ]] || die "usage: fetch-kubernetes.sh FOLDER"
conda=$(command -v micromamba || command -v mamba || command -v conda) ||
    die "Kubernetes comes from conda-forge; install micromamba"
mkdir -p "$(dirname "$1")"
folder=$(realpath "$1")
work=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$work"' EXIT
staging=$work/kubernetes
mkdir -p "$staging/bin"

"$conda" create --yes --quiet --prefix "$work/conda" --override-channels --channel conda-forge \
    kubernetes-{client,node,server}="$version" >/dev/null || die "cannot download Kubernetes $version"
cp "$work"/conda/bin/{kubectl,kubelet,kube-{apiserver,controller-manager,scheduler}} "$staging/bin"

use_debian_suites "$work/apt" bookworm || die "cannot read Debian 12's package lists"
(cd "$work" && apt-get download -qq containerd runc etcd-server) || die "cannot download containerd, runc and etcd"
for package in "$work"/*.deb; do
    dpkg-deb --extract "$package" "$work/debian"
done
cp "$work"/debian/usr/{bin/{containerd,containerd-shim-runc-v2,ctr,etcd},sbin/runc} "$staging/bin"

# Backups leave such a folder out, and so does `motte vm` when it copies files into Bochs.
echo "Signature: 8a477f597d28d172789f06886806bc55" >"$staging/CACHEDIR.TAG"
touch "$staging/ready"
rm -rf "$folder"
mv -T "$staging" "$folder"
