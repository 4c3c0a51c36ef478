#!/bin/bash
# Downloads one of Debian's stock kernels and unpacks it. Nothing is installed.
#
# Usage: fetch-kernel.sh 6.1|6.12|6.1-cloud|6.12-cloud FOLDER
#
# FOLDER receives:
#   vmlinuz    the kernel
#   vmlinux    the same, uncompressed, for the cloud flavours that Bochs boots
#   release    its `uname -r`
#   modules/   the modules that emulated servers use, uncompressed, and their modules.dep
#   build      the tree for `make -C FOLDER/build M=...`
#   ready      a stamp; the folder appears whole or not at all
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

# A kernel that has one of these built in, or lacks it, simply gets no file for it.
wanted_modules=(
    virtio_pci virtio_console virtio_blk virtio_net 9pnet_virtio 9p overlay
    ata_piix sd_mod kvm-amd kvm-intel msr brd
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
    if grep -q ^CONFIG_KERNEL_LZ4=y "$work/image/boot/config-$release"; then
        tool=lz4
    fi
    dd if="$1" iflag=skip_bytes,count_bytes skip="$start" count="$length" bs=1M status=none | "$tool" -dc
}

[[ $# == 2 ]] || die "usage: fetch-kernel.sh 6.1|6.12|6.1-cloud|6.12-cloud FOLDER"
case $1 in
6.1) flavour=amd64 ;;
6.1-cloud) flavour=cloud-amd64 ;;
6.12 | 6.12-cloud) flavour=$1-amd64 ;;
*) die "unknown kernel '$1'" ;;
esac
mkdir -p "$(dirname "$2")"
folder=$(realpath "$2")
work=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$work"' EXIT
staging=$work/kernel

download() {
    headers=$(dependency "linux-headers-$flavour" '^linux-headers-') &&
        common=$(dependency "$headers" '-common$') &&
        kbuild=$(dependency "$headers" '^linux-kbuild-') &&
        release=${headers#linux-headers-} &&
        (cd "$work" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" \
            "linux-image-$release" "$headers" "$common" "$kbuild")
}

# Debian withdraws a kernel when the next one appears, so old package lists are the usual failure.
if ! download 2>/dev/null; then
    "$(dirname "$0")/setup.sh" --refresh-lists
    download || die "cannot download Debian 12's linux-image-$flavour and its headers"
fi

dpkg-deb --extract "$work/linux-image-${release}_"*.deb "$work/image"
for package in "$headers" "$common" "$kbuild"; do
    dpkg-deb --extract "$work/${package}_"*.deb "$staging"
done

rm -rf "${staging:?}/lib/modules" # only links into /usr/src
mkdir -p "$staging/lib/modules/$release"
cp "$work/image/boot/vmlinuz-$release" "$staging/vmlinuz"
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

# The packaged Makefile names /usr/src; this one finds its other half wherever the tree lies.
cat >"$staging/usr/src/$headers/Makefile" <<MAKEFILE
include \$(dir \$(realpath \$(lastword \$(MAKEFILE_LIST))))../$common/Makefile
MAKEFILE
ln -s "usr/src/$headers" "$staging/build"

# Backups leave such a folder out, and so does `motte vm` when it copies files into Bochs.
echo "Signature: 8a477f597d28d172789f06886806bc55" >"$staging/CACHEDIR.TAG"
touch "$staging/ready"
rm -rf "$folder"
mv -T "$staging" "$folder"
