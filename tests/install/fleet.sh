# shellcheck shell=sh disable=SC2154 # options.sh sets $lenient and $kernel_options, and lib.sh $output
# The stages of two like servers. A has initramfs-tools, and B dracut. To save boots the owner signs
# on A, with a key that `motte setup` does not know, and B gets only the approvals.

esp=/boot/efi/EFI/motte
request=/var/lib/motte/next-boot.toml

as_user() {
    su - alice -c "$1"
}

app() {
    as_user "cd example && ./app enclave.signed.so $*"
}

newer_release() {
    basename newer/vmlinuz-* | cut -d - -f 2-
}

set_up() {
    # Recent kernels have a second copy, by which `motte setup` would find the newer one too early.
    rm -f "/lib/modules/$(newer_release)/vmlinuz"
    motte setup --epc 64M --owner owner.pub "$lenient" --kernel-options "$kernel_options" "$@"
}

boot_files() {
    find /boot /etc/default /etc/grub.d /etc/motte -type f -printf '%p %s %T@\n' 2>/dev/null | sort
    efibootmgr
}

# approve [OPTION...]: what the owner trusts.
approve() {
    try 0 motte approve sign --policy $request --key owner.key --output approval "$@"
    try 0 motte approve install approval
    cp $request last-boot.toml
    cp $request approval results
}

upgrade_kernel() {
    release=$(newer_release)
    mv newer/* /boot
    try 0 env DEB_MAINT_PARAMS=configure run-parts --regex motte --arg "$release" /etc/kernel/postinst.d
    expect_output "Linux $release" "The owner must approve"
    echo "$release" >newer/release
}

expect_enclaves() {
    expect_boot image
    expect_no_failed_unit
    # A service may start before udev has seen the devices.
    expect_equal "the devices' groups" "$(stat -c %G:%a /dev/sgx_enclave /dev/sgx_provision | xargs)" "sgx:660 sgx_prv:660"
    try 0 app quote quote nonce
    cp /home/alice/example/quote results
    expect_equal "the kernel's warnings" "$(dmesg | grep 'Call Trace')" ""
}

expect_data() {
    expect_enclaves
    expect_equal "the kernel" "$(uname -r)" "$(cat newer/release)"
    try 0 app unseal sealed
    expect_output "^before the upgrade$"
}

seal_and_upgrade() {
    expect_enclaves
    try 0 app "seal sealed 'before the upgrade'"
    upgrade_kernel
    # Whatever systemd's stub would take from the ESP or from its entry, and another entry.
    mkdir -p $esp/motte.efi.extra.d /boot/efi/loader/credentials
    for file in $esp/motte.efi.extra.d/a.raw $esp/motte.efi.extra.d/a.cred /boot/efi/loader/credentials/a.cred; do
        cp /etc/fstab "$file"
    done
    disk=/dev/$(lsblk --noheadings --output PKNAME "$(findmnt --noheadings --output SOURCE /boot/efi)")
    efibootmgr --quiet --create --disk "$disk" --label Other --loader '\EFI\BOOT\BOOTX64.EFI'
    efibootmgr --quiet --create-only --bootnum 0abc --disk "$disk" --label "Linux under Motte" \
        --loader '\EFI\motte\motte.efi' --unicode rdinit=/bin/sh
    efibootmgr --quiet --bootnext 0abc
}

# in_container [OPTION...] COMMAND...: it has the server's programs, and no device but those named.
in_container() {
    mkdir -p container
    cp -a /bin /lib /lib64 container
    podman --storage-driver vfs --cgroup-manager cgroupfs run --rm --network none \
        --volume /usr:/usr:ro --volume /srv/attestation:/app:ro --rootfs "$@"
}

try_services() {
    until [ -S /run/aesmd/aesm.socket ]; do
        systemctl is-active --quiet motte-aesm
        sleep 1
    done
    # This client has only as much room for a quote as Gramine.
    try 0 attestation/app aesm-quote results/aesm-quote nonce
    motte policy "$lenient" --enclave attestation/enclave.signed.so >results/aesm-policy.toml
    try 0 in_container --device motte.local/sgx=enclave --device motte.local/sgx=aesm \
        --device motte.local/sgx=provision /srv/container \
        sh -c '[ -c /dev/sgx_provision ] && motte status && /app/app aesm-quote /dev/null nonce'
    try 1 in_container /srv/container /app/app seal /dev/null secret
    expect_output sgx_create_enclave
}

# new_key NAME: makes NAME.key, and its certificate as NAME.pem, NAME.der and NAME.list.
new_key() {
    openssl req -x509 -newkey rsa:2048 -nodes -subj "/CN=$1" -keyout "$1.key" -out "$1.pem" 2>/dev/null
    list_certificate "$1"
}

list_certificate() {
    openssl x509 -in "$1.pem" -outform DER -out "$1.der"
    sbsiglist --owner "$(cat /proc/sys/kernel/random/uuid)" --type x509 --output "$1.list" "$1.der"
}

bytes() {
    echo "$*" | tr -d ' ' | tr a-f A-F | basenc --base16 --decode
}

guid() {
    bytes "$(echo "$1" | sed -E 's/(..)(..)(..)(..)-(..)(..)-(..)(..)-/\4\3\2\1\6\5\8\7/; s/-//')"
}

# enroll NAME VENDOR LIST: with an EFI_VARIABLE_AUTHENTICATION_2. OVMF rejects those of Debian 13's sbvarsign.
enroll() {
    attributes=27000000 time="e807 01 01 00 00 00 00 00000000 0000 00 00"
    # The firmware wants the signature without the ContentInfo around it.
    { printf %s "$1" | iconv -t UTF-16LE && guid "$2" && bytes $attributes "$time" && cat "$3"; } |
        openssl smime -sign -binary -noattr -md sha256 -signer operator.pem -inkey operator.key -outform DER |
        tail -c +20 >signature
    size=$(($(wc -c <signature) + 24))
    {
        bytes $attributes "$time" "$(printf %02x $((size % 256)) $((size / 256)))" 0000 0002 f10e
        guid 4aafd29d-68df-49ee-8aa9-347d375665a7
        cat signature "$3"
    } >variable
    dd if=variable of="/sys/firmware/efi/efivars/$1-$2" bs=64K status=none
}

# The firmware then trusts the operator, and the authority that signed Debian's shim.
turn_secure_boot_on() {
    sbattach --detach shim.p7 /usr/lib/shim/shimx64.efi.signed
    openssl pkcs7 -inform DER -in shim.p7 -print_certs | tac | sed '/BEGIN CERT/q' | tac >vendor.pem
    list_certificate vendor
    cat operator.list vendor.list >db.list
    enroll db d719b2cb-3d3a-4596-a3bc-dad00e67656f db.list
    enroll KEK 8be4df61-93ca-11d2-aa0d-00e098032b8c operator.list
    enroll PK 8be4df61-93ca-11d2-aa0d-00e098032b8c operator.list
}

expect_secure_boot() {
    expect_data
    expect_status 0 grep -F '[integrity]' /sys/kernel/security/lockdown
}

stage_a_setup() {
    try 1 motte doctor
    expect_output "This machine can run Motte"
    before=$(boot_files)
    try 1 motte setup --epc 64M
    expect_output "--owner FILE" "--disposable-keys" "--allow-weakness"
    try 1 motte setup --epc 64G --disposable-keys "$lenient"
    expect_output "can spare"
    try 0 set_up --dry-run
    expect_output "loses.*KVM"
    expect_equal "what the refusals and the dry run left" "$(boot_files)" "$before"

    try 0 set_up
    expect_output "The owner must approve"
    approve --unchecked
    before=$(boot_files)
    try 0 motte setup
    expect_output "up to date" "approval of the next boot is in the TPM"
    expect_equal "what the second run left" "$(boot_files)" "$before"
    cp $esp/motte.efi results
}

stage_b_setup() {
    try 0 set_up
    try 0 motte approve install approval
    cp $esp/motte.efi results
}

stage_a_launch() {
    try 0 motte doctor
    try 0 as_user 'motte self-test && motte status'
    expect_output production
    try 1 su - bob -c '/usr/lib/motte/self-test/app /usr/lib/motte/self-test/enclave.signed.so calls'
    expect_status 0 grep root=UUID /proc/cmdline
    rootless='unshare --map-root-user --fork --pid --mount-proc true'
    try 0 as_user "$rootless"
    systemctl stop run-motte-proc.mount
    try 1 as_user "$rootless"
    seal_and_upgrade
    approve --reference last-boot.toml --image $esp/motte.efi
}

stage_b_launch() {
    try 0 journalctl --boot --unit dracut-cmdline
    expect_output root=UUID
    seal_and_upgrade
    try 0 motte approve install approval
}

stage_a_upgraded() {
    expect_data
    try_services
    expect_status 1 grep kvm_amd /proc/modules
    new_key operator
    try 0 motte setup --secure-boot-key operator.key --secure-boot-certificate operator.pem
    approve --reference last-boot.toml --image $esp/motte.efi
    turn_secure_boot_on
}

stage_b_upgraded() {
    expect_data
    try 0 motte image build --output other.efi --epc 32M --modes gu --owner owner.pub "$lenient" \
        --kernel-options "$kernel_options"
    try 0 motte setup --image other.efi
    expect_output "The owner must approve"
}

stage_a_secure() {
    expect_secure_boot
    new_key mok
    { printf '\7\0\0\0' && cat mok.list; } >variable
    dd if=variable of=/sys/firmware/efi/efivars/MokList-605dab50-e046-4300-abb6-3dd810dd8b23 bs=64K status=none
    try 0 motte setup --shim /usr/lib/shim/shimx64.efi.signed --secure-boot-key mok.key --secure-boot-certificate mok.der
    approve --reference last-boot.toml --image $esp/motte.efi --shim /usr/lib/shim/shimx64.efi.signed
}

stage_a_shim() {
    expect_secure_boot
    efibootmgr -v | grep -i 'Linux under Motte.*shimx64'
    # Or the shutdown would mend the file.
    systemctl stop motte-boot
    truncate --size -100000 $esp/initrd-*
}

stage_b_refused() {
    expect_boot image
    try 1 motte doctor
    expect_output "launch at boot failed.*not approved"
    expect_status 1 grep -qx '0*' /sys/class/tpm/tpm0/pcr-sha256/13
    echo "root=UUID=00000000-0000-4000-8000-000000000000 rd.retry=2 rd.timeout=10" >/etc/motte/cmdline
    try 0 motte setup
}

stage_a_fallback() {
    expect_boot ordinary
    try 1 motte doctor
    expect_output "boot through Motte's image failed: cannot unpack"
    dpkg --purge motte motte-sdk motte-runtime
    expect_equal "what is left" "$(find /boot /etc /var/lib/motte /sys/firmware/efi -iname 'motte*' -prune |
        grep -v dkms)" /var/lib/motte
    expect_equal "Motte's entries in the firmware" "$(efibootmgr | grep -E 'Motte|BootNext')" ""
    ls /var/lib/motte/keys.json /var/lib/motte/former/*/etc/motte/owner.pub
}

stage_b_fallback() {
    expect_boot ordinary
    try 1 motte doctor
    expect_output "boot through Motte's image failed: the system did not come up"
}

stage_a_small() {
    expect_boot ordinary
    try 1 motte doctor
    expect_output "boot through Motte's image failed: the EPC would leave Linux too little RAM"
}
