#!/bin/bash
# Builds the applications of the groups run-built-start and run-postgres.
#
# Usage: build-applications.sh POSTGRES_ROOT SIGNING_KEY FOLDER
set -euo pipefail

here=$(dirname "$(realpath "$0")") key=$2
rm -rf "$3/postgres"
mkdir -p "$3/postgres"
cd "$3"

# build NAME ROOT SETTINGS
build() {
    printf 'name = "true"\ncommand = ["/usr/bin/true"]\ncpus = 1\n%b\n' "$3" >postgres/true.toml
    motte build --manifest postgres/true.toml --from "$2" --key "$key" --output "$1.motte" >/dev/null
}

cp --archive "$1" postgres/root
# An emulated server holds the root in its memory, twice. pgbench runs no Perl and compiles no query.
rm -r postgres/root/usr/{lib/x86_64-linux-gnu/{libLLVM,libz3,perl}*,lib/postgresql/15/lib/bitcode,share/{doc,i18n,perl}}
install -m 644 "$here/postgres-server.sh" postgres/root/server.sh

small=$PWD/postgres/small
mkdir "$small"
(cd "$1" && cp --parents usr/bin/true lib/x86_64-linux-gnu/{libc.so.6,ld-linux-x86-64.so.2} "$small")
install -D -t "$small/lib64" "$small/lib/x86_64-linux-gnu/ld-linux-x86-64.so.2"
build true "$small" ''
build true-volume "$small" 'volumes = ["/data"]'
build true-tls "$small" '[tls]\nkey = "/run/key.pem"\ncertificate = "/run/certificate.pem"'
motte build --manifest "$here/postgres.toml" --from postgres/root --key "$key" --output postgres/postgres.motte >/dev/null
