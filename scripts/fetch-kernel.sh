#!/bin/bash
# Downloads one of Debian's stock kernels and unpacks it. Nothing is installed.
#
# Usage: fetch-kernel.sh KERNEL[-cloud] FOLDER
#        fetch-kernel.sh --list-backports
#
# KERNEL is 6.1, 6.12, a series in Debian 13's backports, or `newest` for the newest of those.
# The list has each series whose headers the backports still hold.
#
# FOLDER receives:
#   vmlinuz    the kernel
#   vmlinux    the same, uncompressed, for the cloud flavours that Bochs boots
#   release    its `uname -r`
#   modules/   the modules that emulated servers use, uncompressed, and their modules.dep
#   build      the tree for `make -C FOLDER/build M=...`
#   toolchain/ that tree's compiler, if the kernel is of another release of Debian than this machine
#   ready      a stamp; the folder appears whole or not at all
set -euo pipefail
# shellcheck source=debian-suite.sh
. "$(dirname "$0")/debian-suite.sh"
PATH=$PATH:/usr/sbin:/sbin

# A kernel that has one of these built in, or lacks it, simply gets no file for it.
wanted_modules=(
    virtio_pci virtio_console virtio_blk virtio_net 9pnet_virtio 9p overlay
    ata_piix sd_mod kvm-amd kvm-intel msr brd ext4 crc32c_generic
)

die() {
    echo "fetch-kernel: $*" >&2
    exit 1
}

# Prints the first dependency of package $1 that matches the pattern $2.
dependency() {
    LC_ALL=C apt-cache depends "$1" | awk -v pattern="$2" \
        '$1 ~ /Depends:/ && $2 ~ pattern && !found { print $2; found = 1 } END { exit !found }'
}

# Prints the headers of flavour $1 that apt knows, oldest first.
headers_of_flavour() {
    apt-cache pkgnames linux-headers- | grep -E "^linux-headers-[0-9.]+\+deb[0-9]+-$1\$" | sort --version-sort
}

# Copies module $1 and what it depends on out of the unpacked image.
copy_module() {
    local name=${1//-/_} source target needed
    target=$staging/lib/modules/$release/$name.ko
    source=$(find "$work/image" -name "${name//_/[-_]}.ko*" -print -quit)
    if [[ -z $source || -e $target ]]; then
        return
    fi
    xz --decompress --force --stdout "$source" >"$target"
    for needed in $(modinfo -F depends "$target" | tr , ' '); do
        copy_module "$needed"
    done
}

# Prints the little-endian number of $3 bytes at offset $2 of file $1.
number_at() {
    od --address-radix=n --format="u$3" --skip-bytes="$2" --read-bytes="$3" "$1"
}

# See setup_sects, payload_offset and payload_length in Linux's x86 boot protocol.
decompress_kernel() {
    local start length tool=zstd
    start=$((($(number_at "$1" 0x1f1 1) + 1) * 512 + $(number_at "$1" 0x248 4)))
    # The payload ends with its uncompressed size, which is no part of the stream.
    length=$(($(number_at "$1" 0x24c 4) - 4))
    if grep -q ^CONFIG_KERNEL_LZ4=y "$staging/usr/src/$headers/.config"; then
        tool=lz4
    fi
    dd if="$1" iflag=skip_bytes,count_bytes skip="$start" count="$length" bs=1M status=none | "$tool" -dc
}

# Has each program below the given folders start through the toolchain's loader and libraries.
# The programs keep their names, by which GCC and Debian's wrappers find their other parts.
use_toolchain_libraries() {
    local program libraries
    while read -r program; do
        readelf --program-headers "$program" 2>/dev/null | grep INTERP >/dev/null || continue
        libraries=$(realpath --relative-to "${program%/*}" "$staging/toolchain/usr/lib/x86_64-linux-gnu")
        mv "$program" "$program.elf"
        cat >"$program" <<SCRIPT
#!/bin/sh
program=\$(realpath "\$0")
libraries=\${program%/*}/$libraries
exec "\$libraries/ld-linux-x86-64.so.2" --library-path "\$libraries" --argv0 "\$0" "\$program.elf" "\$@"
SCRIPT
        chmod +x "$program"
    done <<<"$(find "$@" -type f -executable ! -name '*.so*')"
}

# The headers name one version of GCC, and their tools need the C library of their own release.
unpack_toolchain() {
    local package toolchain=$staging/toolchain
    apt-get install -qq --yes --download-only "$(dependency "$headers" gcc)" "$kbuild" >/dev/null ||
        die "cannot download the compiler for $headers"
    for package in "$work"/apt/archives/*.deb; do
        dpkg-deb --extract "$package" "$toolchain"
    done
    # Debian 12's packages keep some libraries outside /usr.
    if [[ -d $toolchain/lib ]]; then
        cp --archive --link "$toolchain/lib" "$toolchain/usr"
    fi
    rm -rf "${toolchain:?}"/{lib,usr/share,usr/lib/linux-kbuild-*}
    use_toolchain_libraries "$toolchain"/usr/{bin,lib*/gcc} "$staging"/usr/lib/linux-kbuild-*
}

download() {
    if [[ $series == newest ]]; then
        headers=$(headers_of_flavour "$flavour" | tail -n 1) || return
    elif [[ $suite == *-backports ]]; then
        headers=$(headers_of_flavour "$flavour" | grep -F -e "-$series." -e "-$series+" | tail -n 1) || return
    else
        headers=$(dependency "linux-headers-$flavour" '^linux-headers-') || return
    fi
    common=$(dependency "$headers" '-common$') && kbuild=$(dependency "$headers" '^linux-kbuild-') || return
    release=${headers#linux-headers-}
    # Recent kernels' images are empty, and depend on their two halves.
    images=("linux-image-$release")
    if dependency "${images[0]}" '^linux-modules-' >/dev/null; then
        images=("linux-binary-$release" "linux-modules-$release")
    fi
    (cd "$work" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" \
        "${images[@]}" "$headers" "$common" "$kbuild")
}

if [[ $* == --list-backports ]]; then
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    use_debian_suites "$work" trixie-backports || die "cannot read Debian 13's backports"
    headers_of_flavour amd64 | sed -E 's/^linux-headers-([0-9]+\.[0-9]+).*/\1/' | uniq
    exit
fi

[[ $# == 2 ]] || die "usage: fetch-kernel.sh 6.1|6.12|newest|SERIES[-cloud] FOLDER"
host=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
series=${1%-cloud}
flavour=amd64
[[ $1 == "$series" ]] || flavour=cloud-amd64
case $series,$host in
6.1,*) suite=bookworm ;;
6.12,bookworm) suite=bookworm flavour=6.12-$flavour ;;
6.12,*) suite=trixie ;;
newest,* | [0-9]*.[0-9]*,*) suite=trixie-backports ;;
*) die "unknown kernel '$1'" ;;
esac
mkdir -p "$(dirname "$2")"
folder=$(realpath "$2")
work=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$work"' EXIT
staging=$work/kernel

if [[ $host,$suite == bookworm,bookworm ]]; then
    # The machine's own sources also have the security updates. Debian withdraws a kernel when the
    # next one appears, so old package lists are the usual failure.
    download 2>/dev/null || { "$(dirname "$0")/setup.sh" --refresh-lists && download; }
elif [[ $suite == *-backports ]]; then
    use_debian_suites "$work/apt" "${suite%-backports}" "$suite" && download
else
    use_debian_suites "$work/apt" "$suite" && download
fi || die "cannot download Linux $1 and its headers from Debian's suite $suite"

for package in "${images[@]}"; do
    dpkg-deb --extract "$work/${package}_"*.deb "$work/image"
done
for package in "$headers" "$common" "$kbuild"; do
    dpkg-deb --extract "$work/${package}_"*.deb "$staging"
done
if [[ $host != "${suite%-backports}" ]]; then
    unpack_toolchain
fi

rm -rf "${staging:?}"/{lib,usr/lib}/modules # only links into /usr/src
mkdir -p "$staging/lib/modules/$release"
cp "$(find "$work/image" -type f -name 'vmlinuz*' -print -quit)" "$staging/vmlinuz"
if [[ $1 == *-cloud ]]; then
    decompress_kernel "$staging/vmlinuz" >"$staging/vmlinux"
fi
echo "$release" >"$staging/release"
for module in "${wanted_modules[@]}"; do
    copy_module "$module"
done
if [[ $1 == *-cloud ]]; then
    # Checking signatures, type information and trace points would double Bochs's boot time.
    for module in "$staging/lib/modules/$release"/*.ko; do
        objcopy --remove-section .BTF --remove-section __mcount_loc "$module"
    done
fi
touch "$staging/lib/modules/$release/modules."{order,builtin,builtin.modinfo}
depmod --basedir "$staging" "$release"
ln -s "lib/modules/$release" "$staging/modules"

# The packaged Makefile names /usr/src; this one finds its other parts wherever the tree lies.
makefile=$staging/usr/src/$headers/Makefile
# shellcheck disable=SC2016 # make's own syntax
output=$(sed -n 's/^KBUILD_OUTPUT=.*/KBUILD_OUTPUT = $(headers)/p' "$makefile")
cat >"$makefile" <<MAKEFILE
headers := \$(patsubst %/Makefile,%,\$(realpath \$(lastword \$(MAKEFILE_LIST))))
$output
export PATH := \$(headers)/../../../toolchain/usr/bin:\$(PATH)
include \$(headers)/../$common/Makefile
MAKEFILE
ln -s "usr/src/$headers" "$staging/build"

# Backups leave such a folder out, and so does `motte vm` when it copies files into Bochs.
echo "Signature: 8a477f597d28d172789f06886806bc55" >"$staging/CACHEDIR.TAG"
touch "$staging/ready"
rm -rf "$folder"
mv -T "$staging" "$folder"
