#!/bin/bash
# Copies the suites' root into memory and runs supervisor.py there. Call it only on an emulated server,
# or in namespaces of its own.
#
# Usage: enter.sh ROOT.tar LANES [FILE...] -- [WRAPPER...]
#
# Each FILE keeps its path in the root, and brings this machine's versions of its libraries.
set -euo pipefail

here=$(dirname "$0")
root=/mnt
archive=$1 lanes=$2
shift 2

mount -t tmpfs -o mode=755 tmpfs $root
tar --extract --file "$archive" --directory $root
cp "$here"/{supervisor,worker,python_tests}.py "$here/pjdfstest.toml" $root/suites
while [[ $1 != -- ]]; do
    # shellcheck disable=SC2046 # one word for each library
    cp --dereference --remove-destination --parents "$1" $(ldd "$1" 2>/dev/null | grep -o '/[^ ]*') $root
    shift
done
shift
for folder in dev proc sys; do
    mount --rbind /$folder $root/$folder
done
exec env --ignore-environment PATH=/usr/bin:/usr/sbin HOME=/root LANG=C.UTF-8 \
    "$(PATH=$PATH:/usr/sbin command -v chroot)" $root python3.11 /suites/supervisor.py "$lanes" "$@"
