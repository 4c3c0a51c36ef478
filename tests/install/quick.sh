#!/bin/bash
# Runs `motte setup`, the hooks and the maintainer scripts in fake roots. No monitor runs here;
# run.sh has the real boots.
#
# Usage: quick.sh BUILD
# shellcheck disable=SC2317 # the cases are found by their names
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

tests=$(dirname "$(realpath "$0")")
build=$1 top=$tests/../.. samples=$tests/../../cli/setup/src/samples
# shellcheck source=../system/lib.sh
. "$tests/../system/lib.sh"
. "$tests/fake-root.sh"

setup=(inside motte setup --epc 32M --dry-run)
lenient=("${setup[@]}" --allow-weakness "reset,suspend,cpu")
real_setup=(inside motte setup --epc 32M --development --allow-weakness "reset,suspend,cpu")
esp=/boot/efi/EFI/motte

# A fake root has no TPM, so even a dry run that gets as far as its plan ends at an obstacle.
expect_plan() {
    expect_status 1 "$@"
    expect_output "^obstacle: there is no TPM" "This was a dry run" "would stop at the obstacles"
}

new_owner() {
    openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 | openssl pkey -pubout -out "$root/$1"
}

upgrade_kernel() {
    expect_status 0 inside /usr/lib/motte/before-upgrade 6.12.0
    add_kernel 6.12.0
    expect_status 0 inside DEB_MAINT_PARAMS=configure /usr/lib/motte/after-upgrade 6.12.0
}

purge() {
    expect_status 0 script motte prerm remove
    rm -r "$root/usr/bin/motte" "$root/usr/lib/motte"
    expect_status 0 script motte postrm remove
    expect_status 0 script motte postrm purge
}

case_an_owner_or_disposable_keys_are_required() {
    expect_status 1 "${setup[@]}"
    expect_output "--owner" "--disposable-keys"
    expect_plan "${lenient[@]}" --disposable-keys
    expect_output "motte launch .* --disposable-keys"
    new_owner owner.pub
    put /etc/motte/setup.conf $'epc = 32M\ndisposable-keys = yes'
    expect_plan "${lenient[@]}" --owner /owner.pub
    expect_output "+ disposable-keys = false" "motte launch .*,cpu$" "create /etc/motte/owner.pub"
}

case_each_weakness_must_be_named_and_the_choice_is_kept() {
    put /sys/power/mem_sleep "s2idle [deep]"
    expect_status 1 "${setup[@]}" --disposable-keys --allow-weakness reset,cpu
    expect_output "suspend: " "--allow-weakness reset,suspend$"
    expect_plan "${setup[@]}" --disposable-keys --allow-weakness suspend --allow-weakness reset
    expect_output '+ allow-weakness = ."reset", "suspend".$'
    put /etc/motte/setup.conf $'version = 3\nepc = "32M"\nallow-weakness = ["reset", "suspend"]'
    expect_plan "${setup[@]}" --disposable-keys
    expect_output "motte launch .* --allow-weakness reset,suspend " " fred=off "
    expect_status 1 "${setup[@]}" --disposable-keys --allow-weakness none
    expect_output "weakness that is not allowed"
}

case_the_first_releases_settings_become_toml_and_keep_their_comments() {
    put /etc/motte/setup.conf $'# mine\nepc = 32M # enough\ndisposable-keys = yes\nallow-weakness = reset,suspend,cpu'
    expect_plan "${setup[@]}"
    expect_output '+ epc = "32M" # enough$' "+ version = 3$"
    [[ $output != *"- # mine"* ]] || fail "$output"
}

case_an_upgrade_goes_through_and_the_ownerless_boot_can_be_restored() {
    set_up_as_released
    local before
    before=$(boot_digests)
    expect_status 0 script motte postinst configure 0.1.0
    expect_equal "the boot after Motte's upgrade" "$(boot_digests)" "$before"
    upgrade_kernel
    expect_output "next boot is without enclaves" /var/lib/motte/former/1/restore
    expect_status 1 grep GRUB_DEFAULT "$root/boot/grub/grub.cfg"
    expect_status 0 inside /var/lib/motte/former/1/restore
    expect_equal "the restored boot" "$(boot_digests)" "$before"
    expect_equal "the list of copies" "$(ls "$root/var/lib/motte/former")" 1
}

case_the_way_back_outlasts_a_new_grub_the_kernels_removal_and_a_purge() {
    set_up_as_released
    local before hook
    before=$(boot_digests)
    hook=$(sed -n 's/^ *"\(.*\)";$/\1/p' "$root/etc/apt/apt.conf.d/70motte")
    expect_status 0 inside sh -c "$hook" <<</var/cache/apt/archives/grub-efi-amd64-signed_2_amd64.deb
    put /boot/efi/EFI/debian/grubx64.efi newer
    rm -r "$root"/lib/modules/6.1.0/{kernel,modules.dep}
    put /lib/modules/6.1.0/modules.dep "of no drivers"
    upgrade_kernel
    purge
    [[ ! -e $root/boot/motte && ! -e $root/etc/motte ]] || fail "the purge left the entry"
    expect_status 0 inside /var/lib/motte/former/1/restore
    expect_equal "the restored boot" "$(boot_digests)" "$before"
}

case_an_ownerless_boot_with_other_keys_gets_no_enclaves() {
    set_up_as_released
    expect_status 0 script motte postinst configure 0.1.0
    boot_our_entry "other firmware"
    expect_status 1 inside motte setup --hook boot
    expect_output "What changed: the firmware; run /var/lib/motte/former/1/restore"
    [[ ! -e $root/dev/sgx_enclave ]] || fail "enclaves are offered"
    boot_our_entry firmware
    expect_status 0 inside motte setup --hook boot
    [[ -e $root/dev/sgx_enclave ]] || fail "the same boot gets no enclaves"
}

case_a_menu_that_changed_under_the_first_release_is_kept_beside_the_first() {
    set_up_as_released
    add_kernel 6.12.0
    boot_our_entry firmware
    expect_status 0 script motte postinst configure 0.1.0
    expect_status 1 grep 6.12.0 "$root/var/lib/motte/former/1/grub.cfg"
    cmp "$root/var/lib/motte/former/2/grub.cfg" "$root/boot/grub/grub.cfg"
    expect_status 0 inside motte setup --hook boot
}

case_a_changed_menu_is_kept_even_from_a_boot_without_motte() {
    set_up_as_released
    add_kernel 6.12.0
    put /proc/cmdline ro
    purge
    expect_status 0 grep -h 6.12.0 "$root"/var/lib/motte/former/{1,2}/grub.cfg
    expect_equal "what the two menus have of the new kernel" "$output" 6.12.0
}

case_with_an_owner_the_last_boot_that_launched_is_kept() {
    local record='{"version": 1, "fingerprint": "KEY", "development": false, "settings": {}, "digests": {}}'
    set_up_as_released "$(printf '%0128d' 1)"
    put /var/lib/motte/keys.json "${record/KEY/first}"
    expect_status 0 inside /usr/lib/motte/before-upgrade
    add_kernel 6.12.0
    expect_status 0 inside /usr/lib/motte/before-upgrade
    expect_equal "the copies before a reboot" "$(ls "$root/var/lib/motte/former")" 1
    boot_our_entry firmware
    expect_status 0 inside motte setup --hook boot
    expect_equal "the copies after it" "$(ls "$root/var/lib/motte/former")" 2

    put /var/lib/motte/keys.json "${record/KEY/second}"
    add_kernel 6.13.0
    boot_our_entry firmware
    expect_status 0 inside motte setup --hook boot
    purge
    expect_status 0 inside /var/lib/motte/former/2/restore
    expect_output "run /var/lib/motte/former/2/motte keys"
    grep -q first "$root/var/lib/motte/keys.json"
    grep -q second "$root/var/lib/motte/keys.json.before-restore"
}

case_another_owner_needs_new_keys_even_after_an_undo() {
    set_up_as_released
    new_owner owner.pub
    for _ in before after; do
        expect_plan "${lenient[@]}" --owner /owner.pub
        expect_output "obstacle: .*because the owner changes"
        expect_plan "${lenient[@]}" --owner /owner.pub --new-keys
        [[ $output != *"stay shut"* ]] || fail "$output"
        expect_status 0 inside motte setup --undo
    done
}

case_a_purge_keeps_the_owner_and_the_record_of_the_keys() {
    set_up_as_released "$(printf '%0128d' 1)"
    put /etc/motte/owner.pub
    put /var/lib/motte/keys.json
    purge
    ls "$root"/var/lib/motte/{keys.json,former/1/{etc/motte/owner.pub,boot/motte/vmlinuz}} >/dev/null
}

case_a_purge_leaves_nothing_of_disposable_keys() {
    set_up_as_released
    sed -i '/disposable-keys/s/no/yes/' "$root/etc/motte/setup.conf"
    purge
    expect_equal "what is left" "$(find "$root"/{boot,var} -name motte)" ""
}

case_an_entry_that_cannot_be_copied_is_not_removed() {
    set_up_as_released
    put /var/lib/motte/former "in the way"
    upgrade_kernel
    purge
    ls "$root"/{boot/motte/vmlinuz,etc/motte/setup.conf,var/lib/motte/launched/grub.cfg} >/dev/null
}

next_boot() {
    cat "$root/nvram/BootNext" 2>/dev/null || echo ordinary
}

case_the_image_is_the_same_whatever_the_machine_and_the_modules_signature() {
    local command=(inside motte image build --epc 32M --disposable-keys --output)
    expect_status 0 "${command[@]}" /first.efi
    expect_output "Linux 6.1.0" '^pcr4 = \[' '^pcr8 = \[\]'
    printf 'key\0\0\0\0\0\0\0\0\0\0\0\3~Module signature appended~\n' >>"$root/lib/modules/6.1.0/motte.ko"
    gzip "$root/lib/modules/6.1.0/motte.ko"
    sed -i s/motte.ko/motte.ko.gz/ "$root/lib/modules/6.1.0/modules.dep"
    put /proc/cmdline root=/dev/other
    expect_status 0 "${command[@]}" /second.efi
    cmp "$root"/{first,second}.efi
    expect_status 1 inside motte image show /boot/vmlinuz-6.1.0
    expect_output "not a boot image of Motte's"
}

case_the_image_follows_the_kernel_and_each_boot_arms_the_next() {
    make_suitable
    expect_status 0 "${real_setup[@]}" --disposable-keys
    expect_equal "the machine's options" "$(<"$root$esp/cmdline")" "root=UUID=1 ro"
    expect_equal "the order" "$(<"$root/nvram/BootOrder")" "BootOrder: 0001,0007"
    upgrade_kernel
    expect_equal "the ESP's files" "$(cd "$root$esp" && echo *)" "cmdline initrd-6.12.0 motte.efi partition"
    echo newer | gzip >"$root/boot/initrd.img-6.12.0"
    expect_status 0 inside /usr/lib/motte/after-initramfs
    cmp "$root/boot/initrd.img-6.12.0" "$root$esp/initrd-6.12.0"

    rm "$root"/nvram/Boot{Next,0007}
    expect_status 0 inside motte setup --hook system-up
    expect_equal "the next boot" "$(next_boot)" "BootNext: 0007"
    expect_status 1 inside motte doctor
    expect_output "boot through Motte's image failed: the firmware did not start it"
    put /nvram/BootNext "BootNext: 0002"
    expect_status 0 inside /usr/lib/motte/after-upgrade
    expect_equal "another program's next boot" "$(next_boot)" "BootNext: 0002"
    purge
    expect_equal "what is left" "$(find "$root"/{boot,etc,var,sys} -name 'motte' -o -name 'Motte*')" ""
}

case_a_replaced_storage_driver_is_named() {
    make_suitable
    put /lib/modules/6.1.0/modules.dep $'updates/dkms/ahci.ko:\nmotte.ko:'
    put /lib/modules/6.1.0/modules.order kernel/drivers/ata/ahci.ko
    expect_status 1 inside motte image build --output /made.efi --epc 64M --disposable-keys --development
    expect_output "updates/dkms/ahci.ko replaces a driver"
}

case_a_ready_made_image_stays_until_its_kernel_goes() {
    make_suitable
    expect_status 0 inside motte image build --output /made.efi --epc 64M --disposable-keys --development \
        --allow-weakness reset,suspend,cpu
    expect_status 0 inside motte setup --image /made.efi
    mv "$root/made.efi" "$root/kept.efi"
    expect_status 0 inside motte image build --output /made.efi --epc 128M --disposable-keys --development \
        --allow-weakness reset,suspend,cpu
    put /tmp/shim.efi "anybody's"
    chmod 1777 "$root/tmp"
    expect_status 1 inside motte setup --shim /tmp/shim.efi
    expect_output "others than root can change /tmp;"
    upgrade_kernel
    cmp "$root/kept.efi" "$root$esp/motte.efi"
    rm -r "$root/lib/modules/6.1.0/kernel"
    expect_status 0 inside /usr/lib/motte/after-upgrade
    expect_output "next boot is without Motte"
    expect_equal "the next boot" "$(next_boot)" ordinary
}

case_what_would_leak_or_not_boot_is_an_obstacle() {
    local dry_run=("${real_setup[@]}" --disposable-keys --dry-run)
    make_suitable
    expect_status 0 "${dry_run[@]}"
    stand_in lsblk "echo lvm; echo crypt"
    expect_status 1 "${dry_run[@]}"
    expect_output "obstacle: .*encrypted disk"
    dry_run+=(--unencrypted-initramfs)
    chmod 600 "$root/boot/initrd.img-6.1.0"
    expect_status 1 "${dry_run[@]}"
    expect_output "obstacle: .*umask=0077"
    chmod 700 "$root/boot/efi"
    put /proc/cmdline "root=UUID=1 memmap=1G!5G"
    expect_status 1 "${dry_run[@]}"
    expect_output "obstacle: .*memmap=1G!5G"
    dry_run+=(--kernel-options 'memmap=1G!5G')
    expect_status 0 "${dry_run[@]}"
    printf '\6\0\0\0\1' >"$root/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
    expect_status 1 "${dry_run[@]}"
    expect_output "obstacle: Secure Boot is on"
}

case_an_ownerless_entry_stays_beside_the_image_until_it_is_dropped() {
    set_up_as_released
    make_suitable
    local before
    before=$(boot_digests)
    expect_status 0 "${real_setup[@]}" --disposable-keys
    expect_output '+ kernel-options = "console=ttyS0"' "--drop-grub-entry"
    expect_status 0 script motte postinst configure 0.1.0
    expect_equal "the old boot" "$(boot_digests | grep -v "${esp#/}")" "$before"
    expect_status 0 inside motte setup --drop-grub-entry
    [[ ! -e $root/boot/motte ]] || fail "the entry is still there"
    expect_status 0 inside /var/lib/motte/former/1/restore
    expect_equal "the restored boot" "$(boot_digests)" "$before"
    expect_equal "the next boot" "$(next_boot)" ordinary
}

# Without a TPM the approval fails, once all else is done.
case_an_owners_image_comes_back_after_a_purge() {
    make_suitable
    new_owner owner.pub
    expect_status 1 "${real_setup[@]}" --owner /owner.pub
    expect_output "next boot is not approved"
    put /var/lib/motte/keys.json
    cp -r "$root$esp" "$root/before"
    purge
    [[ ! -e $root$esp && $(next_boot) == ordinary ]] || fail "the purge left the image"
    ln -sf /var/lib/motte/former/1/motte "$root/proc/self/exe"
    expect_status 0 inside /var/lib/motte/former/1/restore
    diff -r "$root/before" "$root$esp"
    expect_equal "the next boot" "$(next_boot)" "BootNext: 0007"
}

case_no_script_fails_when_every_tool_does() {
    local tool
    set_up_as_released
    put /boot/grub/grub.cfg /etc/grub.d/11_motte
    put /var/lib/dkms/motte/@VERSION@/source
    mkdir -p "$root/run/systemd/system"
    for tool in dkms update-grub systemctl getent groupadd; do
        stand_in "$tool" "exit 10"
    done
    cp "$root/usr/sbin/dkms" "$root/usr/bin/motte"
    expect_status 0 script motte-dkms postinst configure
    expect_output "does not build for Linux 6.1.0"
    expect_status 0 script motte postinst configure
    expect_status 0 script motte postinst triggered /usr/lib/grub
    for tool in before-upgrade build-module after-upgrade after-initramfs; do
        expect_status 0 inside "/usr/lib/motte/$tool" 6.1.0
    done
    purge
    expect_status 0 script motte-dkms prerm remove
    [[ ! -e $root/var/lib/dkms/motte/@VERSION@ ]] || fail "DKMS lists a module without source"
}

case_the_hook_before_an_upgrade_survives_bad_settings() {
    set_up_as_released
    put /etc/motte/setup.conf nonsense
    expect_status 0 inside motte setup --hook before-upgrade
    ls "$root/var/lib/motte/former/1/restore" >/dev/null
}

# DKMS's own hook would fail a kernel's package.
case_dkms_builds_only_through_our_hook() {
    expect_status 1 grep ^AUTOINSTALL "$top/packaging/dkms.conf"
    stand_in dkms 'echo "dkms $*"'
    expect_status 0 inside /usr/lib/motte/build-module 6.1.0
    expect_equal "what the hook ran" "$output" "dkms install motte/@VERSION@ -k 6.1.0"
}

as_root=()
((EUID == 0)) || as_root=(unshare --map-root-user)
if ! "${as_root[@]}" chroot / true; then
    echo "skipped the packages' scripts: chroot needs root or user namespaces"
    exit 0
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/template
new_root
failed=0
for name in $(compgen -A function case_); do
    root=$work/$name
    cp -a "$work/template" "$root"
    # In the background, because `set -e` does not apply to what is left of `||`.
    "$name" &
    wait $! || { echo "FAILED ${name#case_}" && failed=1; }
    rm -rf "$root"
done
exit $failed
