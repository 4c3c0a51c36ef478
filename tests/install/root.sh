# shellcheck shell=bash
# Throw-away Debian roots. Needs root.

# in_root ROOT COMMAND...: the mounts and processes end with the command.
in_root() {
    # A command can unshare its own mounts only if its root is a mount point.
    # shellcheck disable=SC2016 # for the inner shell
    unshare --mount --pid --fork --kill-child sh -ec '
        mount --rbind "$1" "$1"
        mount -t proc proc "$1/proc"
        exec chroot "$@"' sh "$1" env -i PATH=/usr/sbin:/usr/bin LC_ALL=C.UTF-8 HOME=/root \
        DEBIAN_FRONTEND=noninteractive ${http_proxy:+"http_proxy=$http_proxy"} "${@:2}"
}

# bootstrap_root ROOT RELEASE MIRROR SOURCES
bootstrap_root() {
    rm -rf --one-file-system "$1"
    unshare --mount debootstrap --variant=minbase "$2" "$1" "$3"
    echo "$4" >"$1/etc/apt/sources.list"
    cp /etc/hosts "$1/etc/hosts"
    echo force-unsafe-io >"$1/etc/dpkg/dpkg.cfg.d/throw-away"
    printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$1/usr/sbin/policy-rc.d"
    in_root "$1" apt-get update
}

# new_root ROOT 12|13: a minimal Debian from this machine's mirror, with a choice of two kernels.
new_root() {
    local mirror security components="main non-free-firmware"
    mirror=$(debian_mirror)
    # shellcheck disable=SC2016 # for apt
    security=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian-Security' | sed -n 1p)
    case $2 in
    12) bootstrap_root "$1" bookworm "$mirror" "deb $mirror bookworm $components
deb ${security:?apt has no source of security updates} bookworm-security main" ;;
    13) bootstrap_root "$1" trixie "$mirror" "deb $mirror trixie $components
deb $mirror trixie-backports main" ;;
    esac
}
