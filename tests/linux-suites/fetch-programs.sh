#!/bin/bash
# Makes a second root from that of fetch.sh. It holds stress-ng, and the tests of Go, BusyBox, bash, Redis
# and PostgreSQL, with Debian's builds of those programs.
#
# Usage: fetch-programs.sh ROOT.tar FOLDER    FOLDER receives root/ and root.tar, and appears whole or not at all.
set -euo pipefail
# shellcheck source=../../scripts/debian-suite.sh
. "$(dirname "$0")/../../scripts/debian-suite.sh"

go_packages=(os os/exec os/signal syscall net)
packages=(diffutils findutils mawk postgresql-15 procps redis-tools stress-ng tcl8.6 util-linux)

# unpack FOLDER FILE.deb...
unpack() {
    local package
    mkdir -p "$1"
    for package in "${@:2}"; do
        dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink --directory "$1"
    done
}

unpack_root() {
    apt-get install -qq --yes --download-only "${packages[@]}" >/dev/null
    # Compilers for queries and shaders, and what only installs packages.
    rm -f apt/archives/{libllvm,libz3,libgl1-mesa,libperl,perl,dpkg,debconf}*
    unpack "$root" apt/archives/*.deb
    # What the packages' scripts would do.
    ln -s mawk "$root/usr/bin/awk"
    ln -s /usr/share/zoneinfo/UTC "$root/etc/localtime"
    mkdir -p "$root/usr/lib/locale"
    I18NPATH=$root/usr/share/i18n "$root/usr/bin/localedef" -i en_US -f UTF-8 "$root/usr/lib/locale/en_US.utf8"
    rm -rf "${root:?}"/usr/{share/{doc,i18n,info,locale,man,perl*,postgresql/15/man},lib/postgresql/15/lib/bitcode}
}

# A test runs in its package's folder, and reads the source there.
build_go() (
    local package folder
    unpack go golang-*.deb
    export GOROOT=$work/go/usr/lib/go-1.19 GOCACHE=$work/go/cache GOPATH=$work/go/path CGO_ENABLED=0
    mkdir "$root/suites/go"
    cd "$GOROOT/src"
    cp --recursive --dereference os syscall net testdata "$root/suites/go"
    rm -r "$root/suites/go/net/http"
    for package in "${go_packages[@]}"; do
        folder=$root/suites/go/$package
        "$GOROOT/bin/go" test -c -vet=off -ldflags='-s -w' -o "$folder/test" "$package"
        "$GOROOT/bin/go" list -f '{{join .TestGoFiles " "}} {{join .XTestGoFiles " "}}' "$package" |
            (cd "$folder" && xargs grep -ohP '^func \KTest\w*(?=\(\w+ \*testing\.T\))' >tests)
    done
)

# build_helpers SOURCES FOLDER PROGRAM...
build_helpers() {
    local program
    for program in "${@:3}"; do
        cc -w -std=gnu99 -DHAVE_STRING_H -DHAVE_STDLIB_H -DHAVE_UNISTD_H -I"$1/.." -o "$2/$program" "$1/$program.c"
    done
}

build_busybox() {
    local folder=$root/suites/busybox
    unpack busybox busybox_*.deb
    install -D busybox/bin/busybox "$folder/busybox"
    (cd busybox-*/ && cp --recursive --parents shell/ash_test "$folder")
    cp busybox-*/debian/config/pkg/deb "$folder/.config"
    build_helpers "$folder/shell/ash_test" "$folder/shell/ash_test" printenv recho zecho
}

build_bash() {
    cp --recursive bash-*/tests "$root/suites/bash"
    build_helpers bash-*/support "$root/suites/bash" printenv recho xcase zecho
    chmod 777 "$root/suites/bash"
}

# The tests look for the programs where a build leaves them. The server takes its role from its name.
build_redis() {
    mkdir -p "$root/suites/redis/src"
    cp --recursive redis-*/tests "$root/suites/redis"
    ln -s /usr/bin/redis-{benchmark,check-aof,check-rdb,cli} "$root/suites/redis/src"
    ln -s /usr/bin/redis-check-rdb "$root/suites/redis/src/redis-server"
}

build_postgresql() {
    local folder=$root/suites/postgresql
    mkdir "$folder"
    tar --extract --file postgresql-15_*.orig.tar.bz2 --directory "$folder" --strip-components 4 --wildcards '*/src/test/regress'
    unpack headers postgresql-server-dev-*.deb
    cc -w -O -shared -fPIC -D_GNU_SOURCE -Iheaders/usr/include/postgresql/15/server -o "$folder/regress.so" "$folder/regress.c"
    ln -s /usr/lib/postgresql/15/lib/{autoinc.so,refint.so,pgxs/src/test/regress/pg_regress} "$folder"
}

folder=$(realpath "$2")
work=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$work"' EXIT
root=$work/done/root
mkdir -p "$root"
tar --extract --same-permissions --file "$1" --directory "$root" --exclude './suites/*' --exclude 'python3.11/test'
cd "$work"

use_debian_suites apt bookworm
sed -i 'p; s/^deb /deb-src /; s/ target=Packages//' apt/sources.list
apt-get update -qq --error-on=any
apt-get source -qq bash busybox redis >/dev/null 2>&1
apt-get source -qq --download-only postgresql-15 >/dev/null
apt-get download -qq busybox golang-1.19-{go,src} postgresql-server-dev-15

unpack_root
build_bash
build_busybox
build_redis
build_postgresql
build_go

tar --create --file "$work/done/root.tar" --owner 0 --group 0 --directory "$root" .
rm -rf "$folder"
mv -T "$work/done" "$folder"
