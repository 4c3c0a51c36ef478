#!/bin/bash
# Builds an example as docs/services.md does, with keys for its clients.
#
# Usage: build-example.sh NAME ROOT SIGNING_KEY FOLDER
set -euo pipefail

name=$1 example=$(realpath "$(dirname "$0")/../../examples/$1")
mkdir -p "$4"
cd "$4"
rm -rf root
trap 'rm -rf root' EXIT
cp --archive "$2" root

case $name in
postgres) clients=(postgres reader) files=(start.sh postgresql.conf pg_hba.conf) ;;
redis) clients=(client) files=(redis.conf) ;;
python) clients=(ann bob eve) files=(mean.py) ;;
esac
for client in "${clients[@]}" stranger; do
    # The stranger has the first client's name, and is not in the image.
    openssl req -x509 -newkey ed25519 -nodes -days 3650 -addext basicConstraints=CA:FALSE \
        -subj "/CN=${client/stranger/${clients[0]}}" -keyout "$client.key" -out "$client.pem" 2>/dev/null
done
cat "${clients[@]/%/.pem}" >clients.pem
install -D -m 644 -t root/app "${files[@]/#/$example/}" clients.pem
motte build --manifest "$example/manifest.toml" --from root --key "$3" --output "$name.motte" >/dev/null
