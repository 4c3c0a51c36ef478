# shellcheck shell=bash disable=SC2154 # run.sh sets $tests, $work, $debs and $debian
# The stages that make the servers' disks. They run on the host, at its speed.

first_release=10092f4

# Debian's cloud kernels, which are a third of the size and so boot much sooner. One root has
# initramfs-tools, and the other dracut.
stage_base() {
    local root=$work/initramfs-tools newer
    new_root "$root" "$debian"
    mkdir -p "$root/etc/initramfs-tools/conf.d" "$root/etc/dracut.conf.d"
    printf '%s\n' MODULES=list COMPRESSLEVEL=1 >"$root/etc/initramfs-tools/conf.d/emulator"
    printf '%s\n' hostonly=no 'compress="gzip -1"' 'drivers=" virtio_pci virtio_scsi sd_mod ext4 "' \
        >"$root/etc/dracut.conf.d/emulator.conf"
    install_in "$root" systemd-sysv udev initramfs-tools zstd grub2-common grub-efi-amd64-signed shim-signed \
        efibootmgr sbsigntool amd64-microcode dkms g++ make openssl adduser podman crun
    printf '%s\n' virtio_pci virtio_blk ext4 >>"$root/etc/initramfs-tools/modules"
    echo AMD64UCODE_INITRAMFS=early >>"$root/etc/default/amd64-microcode"
    case $debian in
    # The TPM's libraries are for the first release's packages.
    12) newer=(linux-{image,headers}-6.12-cloud-amd64 libtss2-sys1 libtss2-mu0 libtss2-tcti-device0) ;;
    13) newer=(--target-release trixie-backports linux-{image,headers}-cloud-amd64) ;;
    esac
    install_in "$root" linux-{image,headers}-cloud-amd64
    install_in "$root" "${newer[@]}"

    link_root "$root" "$work/dracut"
    rm "$work"/dracut/boot/initrd.img-*
    install_in "$work/dracut" dracut initramfs-tools- initramfs-tools-core-
}

install_in() {
    in_root "$1" apt-get install --yes --no-install-recommends "${@:2}"
    in_root "$1" apt-get clean
}

# link_root FROM TO: a copy that shares its files, so change none of them in place.
link_root() {
    rm -rf --one-file-system "$2"
    cp -al "$1" "$2"
}

# kernels ROOT: sets $older and $newer.
kernels() {
    { read -r older && read -r newer; } < <(find "$1/boot" -name 'vmlinuz-*' | sed 's/.*vmlinuz-//' | sort -V)
}

# install_debs ROOT DEB...
install_debs() {
    mkdir "$1/tmp/debs"
    cp "${@:2}" "$1/tmp/debs"
    in_root "$1" dpkg --install --recursive /tmp/debs
    rm -r "$1/tmp/debs"
}

# DKMS and the SDK compile here, since the emulator would take many minutes.
# install_motte FOLDER GENERATOR: leaves an image for each kernel in FOLDER.
install_motte() {
    local root=$1/root older newer
    link_root "$work/$2" "$root"
    kernels "$root"
    install_debs "$root" "$debs"/motte{,-dkms,-runtime,-sdk}_*.deb
    cp "$work/owner.done/owner.pub" "$root/srv"
    cp -r "$tests/../../packaging/self-test" "$root/srv"
    in_root "$root" useradd --create-home --shell /bin/sh --groups sgx alice
    in_root "$root" useradd --create-home --shell /bin/sh bob
    for kernel in older newer; do
        in_root "$root" motte image build --output /srv/image.efi --kernel "${!kernel}" \
            --epc 64M --owner /srv/owner.pub "$lenient" --kernel-options "$kernel_options"
        mv "$root/srv/image.efi" "$1/$kernel.efi"
    done
}

stage_owner() {
    openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$1/owner.key"
    openssl pkey -in "$1/owner.key" -pubout -out "$1/owner.pub"
}

stage_a_disk() {
    install_motte "$1" initramfs-tools
    in_root "$1/root" su - alice -c \
        'motte new example && cd example && cp -r /srv/self-test/* . && make -s LDLIBS=-lsgx_dcap_ql'
    cp -a "$1/root/home/alice/example" "$1"
    mkdir "$1/module"
    cp -a "$1"/root/var/lib/dkms/motte/*+*/6.1.* "$1/module" 2>/dev/null || ((debian != 12))
    make_disk "$1"
}

stage_b_disk() {
    install_motte "$1" dracut
    cmp "$1/older.efi" "$work/a-disk.done/older.efi"
    cmp "$1/newer.efi" "$work/a-disk.done/newer.efi"
    cp -a "$work/a-disk.done/example" "$1/root/home/alice"
    make_disk "$1"
}

# A server for the first release, whose packages are built here unless RELEASED_DEBS has them.
stage_released_disk() {
    local released=${RELEASED_DEBS:-$1/source/build/deb} root=$1/root older newer
    if [[ -z ${RELEASED_DEBS-} ]]; then
        git -c safe.directory='*' clone --quiet --no-checkout "$tests/../.." "$1/source"
        git -C "$1/source" checkout --quiet $first_release
        env -u MAKEFLAGS make -C "$1/source" deb
    fi
    link_root "$work/initramfs-tools" "$root"
    kernels "$root"
    rm -r "${root:?}/lib/modules/$newer"
    install_debs "$root" "$released"/motte{,-runtime,-dkms}_*.deb
    rm -rf "$1/source"
    make_disk "$1"
}

# make_disk FOLDER: turns FOLDER/root into a disk with identifiers of its own, and makes a TPM.
make_disk() {
    local root=$1/root esp=$1/esp older newer root_uuid esp_uuid
    root_uuid=$(</proc/sys/kernel/random/uuid) esp_uuid=$(</proc/sys/kernel/random/uuid)
    kernels "$root"
    # The server puts them back to upgrade its kernel. Unpacking them and making an initramfs would take minutes.
    mkdir "$root/srv/newer"
    mv "$root"/boot/{vmlinuz,initrd.img}-"$newer" "$root/srv/newer"
    configure "$root" "$root_uuid" "$esp_uuid"

    # What grub-install would leave, had it a disk to look at.
    mformat -C -F -T $((256 << 11)) -i "$esp" ::
    mmd -i "$esp" EFI EFI/BOOT EFI/debian
    mcopy -i "$esp" "$root/usr/lib/shim/shimx64.efi.signed" ::EFI/BOOT/BOOTX64.EFI
    mcopy -i "$esp" "$root/usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed" ::EFI/BOOT/grubx64.efi
    mcopy -i "$esp" - ::EFI/debian/grub.cfg <<GRUB
search.fs_uuid $root_uuid root
set prefix=(\$root)/boot/grub
configfile \$prefix/grub.cfg
GRUB
    mkdir -p "$root/boot/grub"
    cp -r "$root/usr/lib/grub/x86_64-efi" "$root/boot/grub"
    in_root "$root" grub-editenv /boot/grub/grubenv create
    put "$root/boot/grub/grub.cfg" "linux /boot/vmlinuz-$older root=UUID=$root_uuid ro $kernel_options" \
        "initrd /boot/initrd.img-$older" boot

    truncate --size 4G "$1/disk"
    sfdisk --quiet "$1/disk" <<<"label: gpt
        start=1MiB, size=256MiB, type=uefi, uuid=$esp_uuid
        start=257MiB, type=linux"
    dd if="$esp" of="$1/disk" bs=1M seek=1 conv=notrunc,sparse status=none
    mke2fs -q -t ext4 -U "$root_uuid" -d "$root" -E offset=$((257 << 20)) "$1/disk" 3800M
    rm -rf --one-file-system "$root" "$esp"
    mkdir "$1/tpm"
    swtpm_setup --tpm2 --tpmstate "$1/tpm" --pcr-banks sha256
    cp /usr/share/OVMF/OVMF_VARS_4M.fd "$1/variables"
}

# put FILE LINE...: a new file, which no other root shares.
put() {
    rm -f "$1"
    printf '%s\n' "${@:2}" >"$1"
}

# configure ROOT ROOT_UUID ESP_UUID
configure() {
    put "$1/etc/fstab" "UUID=$2 / ext4 defaults 0 0" "PARTUUID=$3 /boot/efi vfat umask=0077 0 0"
    put "$1/etc/default/grub" GRUB_TIMEOUT=0 GRUB_TERMINAL=console "GRUB_CMDLINE_LINUX='$kernel_options'"
    mkdir -p "$1/boot/efi"
    # The server has no network, and apt would take long to read these.
    rm -rf "$1"/var/lib/apt/lists/*_* "$1"/var/cache/apt/*.bin "$1/usr/sbin/policy-rc.d"
    cat >"$1/etc/systemd/system/stage.service" <<'UNIT'
[Unit]
Requires=dev-disk-by\x2did-virtio\x2dinput.device dev-disk-by\x2did-virtio\x2doutput.device
After=multi-user.target motte-boot.service dev-disk-by\x2did-virtio\x2dinput.device dev-disk-by\x2did-virtio\x2doutput.device
SuccessAction=poweroff
FailureAction=poweroff

[Service]
Type=oneshot
WorkingDirectory=/srv
Environment=DEBIAN_FRONTEND=noninteractive
ExecStart=tar -xmf /dev/disk/by-id/virtio-input
ExecStart=sh -eu server.sh
ExecStart=tar -cf /dev/disk/by-id/virtio-output results
StandardOutput=file:/dev/ttyS0

[Install]
WantedBy=graphical.target
UNIT
    in_root "$1" systemctl enable stage.service
    in_root "$1" systemctl mask getty.target timers.target e2scrub_reap.service dkms.service \
        podman.socket podman.service podman-restart.service podman-auto-update.service
}
