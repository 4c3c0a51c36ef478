# shellcheck shell=bash disable=SC2154 # quick.sh sets $root, $build and $top
# A small root with the packages' scripts, the motte command, and stand-ins for Debian's tools and for the firmware.
# Its /proc, /sys and /dev are plain files.

inside() {
    "${as_root[@]}" chroot "$root" env -i PATH=/usr/sbin:/usr/bin "$@"
}

# put PATH [TEXT]
put() {
    mkdir -p "$(dirname "$root$1")"
    printf '%s\n' "${2-$1}" >"$root$1"
}

# stand_in PROGRAM SCRIPT
stand_in() {
    put "/usr/sbin/$1" "#!/bin/sh"$'\n'"$2"
    chmod +x "$root/usr/sbin/$1"
}

# script PACKAGE NAME ARGUMENT...: runs a maintainer script.
script() {
    inside "/packages/$1/$2" "${@:3}"
}

new_root() {
    local programs libraries package
    mkdir -p "$root"/{usr/{bin,sbin,lib},run,tmp,packages,proc/self,var/lib}
    ln -s usr/bin usr/lib "$root"
    mapfile -t programs < <(type -P sh env cp cmp mv rm rmdir mkdir find grep sync ls basename dirname cat)
    cp "${programs[@]}" "$build/bin/motte" "$root/usr/bin"
    mapfile -t libraries < <(ldd "$root"/usr/bin/* 2>/dev/null | grep -o '\s/[^ ]*' | sort -u | tr -d ' \t')
    for library in "${libraries[@]}"; do
        install -D "$library" "$root$library"
    done
    for package in motte motte-dkms; do
        tar -c -C "$top/packaging/$package" --exclude ./lib . | tar -x -C "$root"
        mv "$root/DEBIAN" "$root/packages/$package"
    done
    ln -s /usr/bin/motte "$root/proc/self/exe"
    put /dev/null ""
    cp "$build"/lib/motte/{monitor.bin,stub.elf} "$root/usr/lib/motte"
    put /usr/lib/motte/motte-init

    put /proc/cmdline 'BOOT_IMAGE=/vmlinuz root=UUID=1 ro'
    put /sys/devices/system/cpu/present 0
    put /sys/firmware/memmap/0/start 0x100000000
    put /sys/firmware/memmap/0/end 0x1ffffffff
    put /sys/firmware/memmap/0/type "System RAM"
    put /boot/efi/EFI/debian/grubx64.efi
    put /boot/grub/grubenv
    put /sys/devices/sda/sda1/partition 1
    mkdir -p "$root"/sys/{class/block,firmware/efi/efivars} "$root/nvram"
    put /nvram/BootOrder "BootOrder: 0001"
    ln -s /sys/devices/sda/sda1 "$root/sys/class/block"

    stand_in getent true
    stand_in findmnt 'case $* in *PARTUUID*) echo /dev/sda1 abcd-1 ;; *) echo /dev/sda2 ;; esac'
    stand_in lsblk 'echo part'
    install "$tests/fake-efibootmgr.sh" "$root/usr/sbin/efibootmgr"
    stand_in update-grub '{ ls /lib/modules; grep -rs "" /etc/default/grub.d; true; } >/boot/grub/grub.cfg'
    add_kernel 6.1.0
}

# The kernel has just the headers of an EFI program.
add_kernel() {
    printf 'MZ%58s@\0\0\0PE\0\0..\0\0%12s\100\0..%64s%s' '' '' '' "$1" >"$root/boot/vmlinuz-$1"
    echo "$1" | gzip >"$root/boot/initrd.img-$1"
    put "/lib/modules/$1/kernel/drivers/ata/ahci.ko"
    put "/lib/modules/$1/motte.ko"
    put "/lib/modules/$1/modules.order" kernel/drivers/ata/ahci.ko
    put "/lib/modules/$1/modules.dep" $'kernel/drivers/ata/ahci.ko:\nmotte.ko:'
    put "/lib/modules/$1/modules.alias" "alias pci:v*d* ahci"
    put "/lib/modules/$1/build/Makefile"
    inside update-grub
}

# What the first release left after `motte setup --epc 32M` and a launch. set_up_as_released [OWNER]
set_up_as_released() {
    install -D -m 644 "$samples/setup-1.conf" "$root/etc/motte/setup.conf"
    put /etc/default/grub.d/zz-motte.cfg GRUB_DEFAULT=motte
    put /boot/motte/vmlinuz
    put /boot/motte/initrd.img
    put /boot/motte/sources "kernel 6.1.0
launch --region 48M@0x100000000 --epc 32M --modes gu,hu,p --encryption auto
owner ${1-none}"
    inside update-grub
    install -D -m 644 "$root/boot/grub/grub.cfg" "$root/var/lib/motte/launched/grub.cfg"
    boot_our_entry firmware
}

# As the firmware, GRUB and the first release's module would. boot_our_entry FIRMWARE
boot_our_entry() {
    local pcrs=/sys/class/tpm/tpm0/pcr-sha256 log=/sys/kernel/security/tpm0/binary_bios_measurements
    put /proc/cmdline "root=UUID=1 ro memmap=48M\$0x100000000 amd_iommu=off rdinit=/motte/init console=ttyS0"
    put $pcrs/0 "$1"
    put $pcrs/9 "$(sha256sum <"$root/boot/grub/grub.cfg")"
    put $log
    openssl dgst -sha256 -binary "$root"/boot/{grub/grub.cfg,motte/initrd.img} >>"$root$log"
    put /dev/sgx_enclave
}

# A machine on which `motte setup --development` finds no obstacle.
make_suitable() {
    put /proc/cpuinfo $'flags : svm npt xsave rdrand fsgsbase pdpe1gb nx\naddress sizes : 48 bits physical'
    put /proc/sys/kernel/osrelease 6.1.0
    put /sys/devices/system/cpu/online 0
}

# The files that the keys depend on, and the drivers of the entry's kernel.
boot_digests() {
    (cd "$root" && find boot/{motte,grub,efi} usr/lib/modules/6.1.0 -type f -exec sha256sum {} + | sort)
}
