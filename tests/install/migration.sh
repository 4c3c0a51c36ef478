# shellcheck shell=sh disable=SC2154 # options.sh sets $lenient, and lib.sh $output
# The stages of servers that the first release set up.

# The first release's own application and enclave.
old_app() {
    old/app old/enclave.signed.so "$@"
}

expect_old_data() {
    try 0 old_app unseal sealed
    expect_output "^under the first release$"
}

old_boot() {
    cat /boot/motte/* /boot/grub/grub.cfg | sha256sum
}

# The module comes ready, since DKMS would take many minutes to compile it here.
unpack_upgrade() {
    try 0 old_app seal sealed "under the first release"
    dpkg --unpack deb/motte_*.deb deb/motte-runtime_*.deb deb/motte-dkms_*.deb
    version=$(dpkg-deb --field deb/motte-dkms_*.deb Version)
    dkms add "motte/$version"
    cp -r module/* "/var/lib/dkms/motte/$version"
}

configure_upgrade() {
    try 0 dpkg --configure motte-dkms motte-runtime motte
}

stage_released() {
    cp -r /usr/lib/motte/self-test old
    try 0 motte setup --epc 32M
    cmp setup-1.conf /etc/motte/setup.conf
}

stage_owned() {
    openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out /root/owner.key
    try 0 motte setup --owner-key /root/owner.key --new-keys
    expect_output "approval of the next boot is in the TPM"
}

stage_owned_upgrade() {
    unpack_upgrade
    # A server without a weakness needs no such line.
    echo "allow-weakness = reset,suspend,cpu" >>/etc/motte/setup.conf
    configure_upgrade
    expect_output "approval of the next boot is in the TPM" "former/./restore"
    expect_status 1 grep -E 'memmap|id .motte' /boot/grub/grub.cfg
    [ ! -e /boot/motte ] || fail "GRUB's entry is still there"
}

stage_owned_image() {
    expect_boot image
    expect_no_failed_unit
    expect_old_data
    try 0 motte doctor
}

stage_ownerless_upgrade() {
    before=$(old_boot)
    unpack_upgrade
    configure_upgrade
    expect_output "former/1/restore"
    expect_equal "Motte's entries in the firmware" "$(efibootmgr | grep Motte)" ""
    try 0 motte setup --disposable-keys "$lenient"
    expect_equal "the old boot" "$(old_boot)" "$before"
}

stage_ownerless_image() {
    expect_boot image
    expect_no_failed_unit
    try 1 old_app unseal sealed
    try 0 old_app seal /dev/null secret
    try 0 efibootmgr --delete-bootnext
}

stage_ownerless_entry() {
    expect_boot ordinary
    expect_no_failed_unit
    expect_old_data
    try 0 motte setup --drop-grub-entry
    expect_status 1 grep -E 'memmap|id .motte' /boot/grub/grub.cfg
    try 0 dpkg --purge motte
    expect_output "/var/lib/motte stays"
    try 0 /var/lib/motte/former/1/restore
}

stage_way_back() {
    expect_no_failed_unit
    expect_old_data
}
