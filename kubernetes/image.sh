#!/bin/bash
# Packs a folder as a container image of one layer, in the format of `docker save`. It needs no
# container tools, and the same files give the same bytes.
#
# Usage: image.sh NAME:TAG FOLDER ENTRYPOINT OUTPUT
set -euo pipefail

[[ $# == 4 ]] || { echo "usage: image.sh NAME:TAG FOLDER ENTRYPOINT OUTPUT" >&2 && exit 2; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

pack() {
    tar --create --format ustar --sort name --mtime @0 --owner 0 --group 0 --numeric-owner --mode u=rwX,go=rX "$@"
}

pack --file "$work/layer.tar" --directory "$2" .
cat >"$work/config.json" <<CONFIG
{"architecture": "amd64", "os": "linux", "config": {"Entrypoint": ["$3"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$work/layer.tar" | cut -c -64)"]}}
CONFIG
echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$1\"], \"Layers\": [\"layer.tar\"]}]" >"$work/manifest.json"
pack --file "$4" --directory "$work" config.json layer.tar manifest.json
