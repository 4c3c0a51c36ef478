#!/bin/busybox sh
# shellcheck shell=dash
# BusyBox's tools on files, links, pipes and jobs. The output is the same wherever it runs.
set -eu
work=$(mktemp -d)
cd "$work"
mkdir -p tree/a/b
seq 1 2000 >tree/numbers
ln tree/numbers tree/a/hard
ln -s ../numbers tree/a/soft
chmod 640 tree/numbers
touch -d '2001-02-03 04:05:06' tree/numbers
tar czf tree.tgz tree
mv tree old
tar xzf tree.tgz
diff -r old tree
find tree | sort | while read -r name; do stat -c '%N %F %a' "$name"; done
stat -c '%h %s %Y' tree/a/hard
sort -rn tree/a/soft | sed -n '1p; $p'
awk '{ sum += $1 } END { print sum }' tree/numbers
dd if=/dev/zero of=sparse bs=1k seek=100 count=1 2>/dev/null
sha256sum sparse tree/numbers
mkfifo fifo
echo through a FIFO >fifo &
cat fifo
yes | head -n 2
sleep 100 &
kill $!
wait $! 2>/dev/null || echo "killed: $?"
rmdir tree 2>&1 || true
cd /
rm -r "$work"
