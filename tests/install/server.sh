# shellcheck shell=sh
# What an emulated server does in each boot, as root in /srv. It hands back the folder `results`.
# shellcheck source=../system/lib.sh
. ./lib.sh
# shellcheck source=options.sh
. ./options.sh
# shellcheck source=fleet.sh
. ./fleet.sh
# shellcheck source=migration.sh
. ./migration.sh

try() {
    echo "+ $*"
    expect_status "$@"
    echo "$output"
}

expect_no_failed_unit() {
    expect_equal "the list of failed units" "$(systemctl --failed --no-legend)" ""
}

# expect_boot image|ordinary
expect_boot() {
    kind=ordinary
    [ -z "$(find /sys/firmware/efi/efivars -name 'MotteRegion-*')" ] || kind=image
    expect_equal "the kind of boot" $kind "$1"
}

rm -rf results
mkdir results
! [ -e /sys/kernel/security/tpm0/binary_bios_measurements ] ||
    cp /sys/kernel/security/tpm0/binary_bios_measurements results/event-log
"stage_$(tr - _ <stage)"
