#!/bin/bash
# Installs the packages on a Debian server that boots from disk; docs/install.md lists the stages.
# Needs root, for debootstrap. Nothing is installed on this machine.
#
# Usage: run.sh BUILD [STAGE...]
#
# Each stage starts from what its parent left in BUILD/install-test, so any can be run again.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

tests=$(dirname "$(realpath "$0")")
build=$(realpath "$1")
shift
work=$build/install-test debs=$build/deb
# shellcheck source=../system/lib.sh
. "$tests/../system/lib.sh"
. "$tests/root.sh"
. "$tests/system.sh"

all_stages=(base disk install refused use upgrade upgraded clean services no-owner no-owner-upgrade)
declare -A parent=(
    [install]=disk [refused]=install [use]=refused [upgrade]=use [upgraded]=upgrade [clean]=upgraded
    [services]=refused [no-owner]=refused [no-owner-upgrade]=no-owner
)

# boot STAGE FOLDER: the server runs that stage of server.sh, and powers off. It has no network.
boot() {
    local from=$work/${parent[$1]}.done format=qcow2
    [[ -d $from ]] || fail "run the stage ${parent[$1]} first"
    [[ ${parent[$1]} != disk ]] || format=raw
    cd "$2"
    qemu-img create -q -f qcow2 -F $format -b "$from/disk" disk
    cp -r "$from/tpm" .
    echo "$1" >stage
    tar -cf input stage -C "$tests" server.sh -C ../system lib.sh -C ../../packaging self-test -C "$build" deb \
        -C system-tests attestation -C "$work/disk.done" next-motte.deb
    truncate --size +1M input
    truncate --size 256M output
    swtpm socket --tpm2 --tpmstate dir=tpm --ctrl type=unixio,path=socket --terminate &
    until [[ -S socket ]]; do
        kill -0 $!
        sleep 0.1
    done
    timeout --foreground 3600 qemu-system-x86_64 -nodefaults -no-user-config -no-reboot -nic none -display none \
        -machine q35,sata=off,smbus=off,max-ram-below-4g=1G -m 1536M -bios /usr/share/ovmf/OVMF.fd \
        -accel tcg -cpu max,la57=off -device amd-iommu,intremap=off -serial file:console \
        -chardev socket,id=tpm,path=socket -tpmdev emulator,id=tpm,chardev=tpm -device tpm-tis,tpmdev=tpm \
        -drive if=none,id=disk,file=disk,cache=unsafe -device virtio-blk-pci,drive=disk,bootindex=0 \
        -drive if=virtio,format=raw,file=input,readonly=on -drive if=virtio,format=raw,file=output
    tar -xf output
    [[ -d results ]] || fail "$(tail -n 40 console)"
    rm input output
}

# The relying party's side, and the owner's.
check_outside() {
    local verify=("$build/bin/motte" verify --report-data 6e6f6e6365 --policy)
    case $1 in
    use | services) expect_status 0 "${verify[@]}" results/policy.toml results/quote ;;
    upgrade) check_as_owner ;;
    upgraded)
        expect_status 0 "${verify[@]}" ../upgrade.done/results/next-boot.toml results/quote
        expect_status 1 "${verify[@]}" ../use.done/results/policy.toml results/quote
        ;;
    esac
}

# The boot that was approved before, and the files that changed, account for all of the next one.
check_as_owner() {
    local review=("$build/bin/motte" approve sign --dry-run --policy results/next-boot.toml
        --reference ../refused.done/results/next-boot.toml
        --initramfs results/initrd.img --grub-file results/grub.cfg --monitor results/monitor.bin)
    expect_status 0 "${review[@]}" --kernel results/vmlinuz
    expect_output "Every measurement is accounted for" "^ok .*rdinit=/motte/init"
    echo "$output"
    expect_status 1 "${review[@]}"
    expect_output "^DIFFERS .*/motte/vmlinuz"
}

run_stage() {
    case $1 in
    base | disk) "stage_$1" "$2" ;;
    *)
        boot "$1" "$2"
        check_outside "$1"
        ;;
    esac
}

((EUID == 0)) || fail "debootstrap needs root"
stages=("${@:-${all_stages[@]}}")
for stage in "${stages[@]}"; do
    [[ " ${all_stages[*]} " == *" $stage "* ]] || fail "the stages are: ${all_stages[*]}"
    if [[ $# == 0 && $stage == base && -d $work/base.done ]]; then
        continue
    fi
    folder=$work/$stage.running
    rm -rf "$folder" "$work/$stage.done"
    mkdir -p "$folder"
    SECONDS=0
    # In the background, because `set -e` does not apply to what is left of `||`.
    run_stage "$stage" "$folder" >"$folder/log" 2>&1 &
    wait $! || fail "$(tail -n 50 "$folder/log")"$'\n'"FAILED $stage; see $folder"
    mv "$folder" "$work/$stage.done"
    echo "passed $stage in $SECONDS s"
done
