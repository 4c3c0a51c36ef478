#!/bin/bash
# Makes a small Debian 12 root that holds the outside test suites, built, in /suites.
#
# Usage: fetch.sh FOLDER    FOLDER receives root/ and root.tar, and appears whole or not at all.
set -euo pipefail
# shellcheck source=../../scripts/debian-suite.sh
. "$(dirname "$0")/../../scripts/debian-suite.sh"

pjdfstest=pjdfstest@0.2.2
packages=(
    base-passwd bash coreutils dash debianutils grep libc-bin libpython3.11-testsuite libuv1 mount netbase
    python3.11 sed
)

unpack_root() {
    local package folder
    mkdir -p "$root"/{dev,proc,sys,root,suites,tmp,var/tmp,usr/{bin,sbin,lib,lib64}}
    chmod 1777 "$root"/{tmp,var/tmp}
    for folder in bin sbin lib lib64; do
        ln -s "usr/$folder" "$root/$folder"
    done
    apt-get install -qq --yes --download-only "${packages[@]}" >/dev/null
    for package in apt/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink --directory "$root"
    done
    # What the packages' scripts would do.
    ln -s which.debianutils "$root/usr/bin/which"
    cp "$root/usr/share/base-passwd/passwd.master" "$root/etc/passwd"
    cp "$root/usr/share/base-passwd/group.master" "$root/etc/group"
    cp "$root/usr/share/libc-bin/nsswitch.conf" "$root/etc"
    printf '%s localhost\n' 127.0.0.1 ::1 >"$root/etc/hosts"
    rm -rf "${root:?}"/usr/{share/{doc,info,locale,man,perl*},lib/x86_64-linux-gnu/{gconv,perl*}}
}

# An emulated CPU would take minutes for this.
compile_python() {
    local library=$root/usr/lib/python3.11
    PYTHONHOME=$root/usr "$root/usr/bin/python3.11" -m compileall -q -s "$root" -p / \
        -x '/test/(?!support/|__init__)|/lib2to3/' "$library"
}

# TinyCC builds these 1,900 files in a tenth of GCC's time.
tcc() {
    "$work/tcc/usr/bin/tcc" -B"$work/tcc/usr/lib/x86_64-linux-gnu/tcc" "$@"
}

# A test that neither compiler accepts has no program, and so fails on Linux too.
build_posix() (
    local source program flags=(-w -D_GNU_SOURCE -D_POSIX_C_SOURCE=200112L -Iinclude)
    cd posixtestsuite-*/
    while read -r source; do
        program=$root/suites/posix/${source%.c}.test
        mkdir -p "${program%/*}"
        tcc "${flags[@]}" -o "$program" "$source" || cc -std=gnu99 "${flags[@]}" -o "$program" "$source" || true
    done <<<"$(find conformance/{behavior,interfaces} -name '[0-9]*-*.c')" 2>"$work/posix.log"
    # The other scripts only print that another test covers their assertion.
    grep --recursive --files-with-matches --include '[0-9]*.sh' '\.test' conformance |
        xargs cp --parents --target-directory "$root/suites/posix"
)

build_libuv() (
    cd libuv1-*/
    mkdir "$root/suites/libuv"
    tcc -w -D_GNU_SOURCE -Iinclude -Isrc -o "$root/suites/libuv/uv_run_tests" \
        test/{test-*,run-tests,runner,runner-unix,echo-server,blackhole-server}.c \
        "$root/usr/lib/x86_64-linux-gnu/libuv.so.1" -lm
    cp --recursive --parents test/fixtures "$root/suites/libuv"
    install -D "$root/usr/lib/x86_64-linux-gnu/libuv.so.1" "$work/libraries/libuv.so.1"
    # This only prints the names.
    UV_RUN_AS_ROOT=1 LD_LIBRARY_PATH=$work/libraries "$root/suites/libuv/uv_run_tests" --list >"$root/suites/libuv/tests"
)

build_pjdfstest() {
    CARGO_TARGET_DIR=$work/cargo CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false PATH=$work/bin:$PATH \
        cargo install --quiet --locked --debug --root "$work" "$pjdfstest"
    install -D --strip bin/pjdfstest "$root/suites/pjdfstest/pjdfstest"
}

mkdir -p "$(dirname "$1")"
folder=$(realpath "$1")
work=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$work"' EXIT
root=$work/done/root
cd "$work"

use_debian_suites apt bookworm
sed -i 'p; s/^deb /deb-src /; s/ target=Packages//' apt/sources.list
apt-get update -qq --error-on=any
apt-get source -qq posixtestsuite libuv1 >/dev/null 2>&1
apt-get download -qq tcc
dpkg-deb --extract tcc_*.deb tcc

unpack_root
compile_python
build_posix
build_libuv
build_pjdfstest

tar --create --file "$work/done/root.tar" --owner 0 --group 0 --directory "$root" .
rm -rf "$folder"
mv -T "$work/done" "$folder"
