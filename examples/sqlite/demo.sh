#!/bin/sh
# Usage: demo.sh PROGRAMS TOOLS [SQL]
#
# Runs SQL in an enclave, then lets root hunt through physical memory for a secret from that
# database, with and without the enclave. Last comes an unchanged program. It loads a module that
# exposes all memory, so it only runs on the emulated server: `make demo` starts it there.
#
# The database draws the secret itself and stores it right after a random label. Root is told the
# label, in hexadecimal so that no copy of it is made outside, but never the secret.
set -eu

programs=$1
tools=$2
sql=${3:-"CREATE TABLE castles(name, built);
INSERT INTO castles VALUES ('Windsor', 1070), ('Arundel', 1067), ('Warwick', 1068);
SELECT name, built FROM castles ORDER BY built;
SELECT 'SQLite ' || sqlite_version();"}
label_size=16
secret_size=32

die() {
    echo "demo: $*" >&2
    exit 1
}

[ -n "${MOTTE_VM_KERNEL-}" ] || die "this runs only inside motte vm; use make demo"
[ -e /dev/motte-probe ] || insmod "$tools/probe/$MOTTE_VM_KERNEL/probe.ko"
pipes=$(mktemp -d)
trap 'rm -r "$pipes"' EXIT
mkfifo "$pipes/in" "$pipes/out"

# Sends statements to the database, and leaves the one line that they select in $answer.
ask() {
    printf '%s\n' "$1" >&3
    read -r answer <&4 || die "the database has stopped"
}

# open_database PROGRAM: runs the user's SQL, printing its rows, and then stores the secret.
open_database() {
    end_mark="end of results $$"
    "$programs/$1" "$sql" "SELECT '$end_mark'" - <"$pipes/in" >"$pipes/out" &
    database=$!
    exec 3>"$pipes/in" 4<"$pipes/out"
    while IFS= read -r row <&4 || die "$1 could not run the SQL"; do
        [ "$row" != "$end_mark" ] || break
        printf '    %s\n' "$row"
    done
    ask "ATTACH ':memory:' AS motte_demo; CREATE TABLE motte_demo.vault(entry UNIQUE);
         INSERT INTO motte_demo.vault VALUES (hex(randomblob(($label_size + $secret_size) / 2)));
         SELECT hex(substr(entry, 1, $label_size)) FROM motte_demo.vault;"
    label=$answer
}

# Sets $stolen to the secret if root can get it, which the database itself confirms.
hunt() {
    stolen=
    report=$("$tools/physical-memory" search "$label") || [ $? = 1 ] || die "the search failed"
    printf '    Searching for its label: %s\n' "$(echo "$report" | tail -n 1)"
    for address in $(echo "$report" | sed -n 's/^found at physical address //p'); do
        guess=$(dd if=/dev/motte-probe bs=1 skip=$((address + label_size)) count=$secret_size \
            2>/dev/null | tr -cd 0-9A-F)
        ask "SELECT substr(entry, $label_size + 1) = '$guess' FROM motte_demo.vault;"
        if [ "$answer" = 1 ]; then
            stolen="$guess, at physical address $address"
            return
        fi
    done
}

close_database() {
    ask "SELECT hex(substr(entry, 1, $label_size)) FROM motte_demo.vault;"
    [ "$answer" = "$label" ] || die "the database lost its secret during the search"
    exec 3>&- 4<&-
    wait "$database"
}

echo "1. SQLite runs your SQL inside an enclave:"
open_database sqlite-enclave
echo
echo "2. The database stores a random secret. Root searches all physical memory for it."
hunt
close_database
[ -z "$stolen" ] || die "root read the secret out of the enclave: $stolen"
echo "$report" | grep -q '^0 found' || die "root saw a part of the enclave's database"
echo "    With an enclave: secret NOT FOUND"
echo

echo "3. The same program runs without an enclave, and root searches again."
open_database sqlite-native >/dev/null
hunt
close_database
[ -n "$stolen" ] || die "the search missed an unprotected secret, so it shows nothing"
echo "    Without an enclave: secret FOUND: $stolen"
echo

echo "4. An unchanged Linux program, BusyBox, runs in an enclave with processes of its own:"
echo "    $ motte run -- busybox sh -c 'sleep 9 & ps -o pid,ppid,comm; kill \$!'"
listing=$(motte run -- busybox sh -c 'sleep 9 & ps -o pid,ppid,comm; kill $!') || die "motte run failed"
echo "$listing" | sed 's/^/    /'
