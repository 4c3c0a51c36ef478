# shellcheck shell=bash disable=SC2154 # run.sh sets $tests
# Boots a server from its disk. It has no network.

# hardware STAGE: sets $hardware to QEMU's options for that stage's server.
# shellcheck disable=SC2054 # the commas are QEMU's
hardware() {
    case $1 in
    b-*) hardware=(-device virtio-scsi-pci,addr=4 -device scsi-hd,drive=disk,bootindex=1) ;;
    *) hardware=(-device virtio-blk-pci,drive=disk,addr=4,bootindex=1) ;;
    esac
    case $1 in
    a-small) hardware+=(-m 512M) ;;
    # No RAM lies above 4 GiB. OVMF's own measurement follows the RAM's size, so this needs disposable keys.
    ownerless-image) hardware+=(-m 1280M) ;;
    *) hardware+=(-m 1536M -machine max-ram-below-4g=1G) ;;
    esac
    # A disk that Linux finds first, and a USB stick that the firmware would boot first.
    [[ $1 != ?-upgraded ]] || hardware+=(
        -drive if=none,id=spare,file="$work/a-disk.done/disk",format=raw,readonly=on,offset=1048576,size=268435456
        -device virtio-blk-pci,drive=spare,addr=3
        -drive if=none,id=stick,file="$work/a-disk.done/disk",format=raw,readonly=on,offset=1048576,size=268435456
        -device qemu-xhci,addr=7 -device usb-storage,drive=stick,bootindex=0)
}

# run_server STAGE: from power-on until the server powers off or resets.
run_server() {
    local hardware
    hardware "$1"
    rm -f socket
    swtpm socket --tpm2 --tpmstate dir=tpm --ctrl type=unixio,path=socket --terminate &
    until [[ -S socket ]]; do
        kill -0 $!
        sleep 0.1
    done
    timeout --foreground 1800 qemu-system-x86_64 -nodefaults -no-user-config -no-reboot -nic none -display none \
        -machine q35,sata=off,smbus=off -accel tcg -cpu max,la57=off -device amd-iommu,intremap=off \
        -drive if=pflash,format=raw,readonly=on,file=/usr/share/OVMF/OVMF_CODE_4M.fd \
        -drive if=pflash,format=raw,file=variables \
        -chardev file,id=console,path=console,append=on -serial chardev:console \
        -chardev socket,id=tpm,path=socket -tpmdev emulator,id=tpm,chardev=tpm -device tpm-tis,tpmdev=tpm \
        -drive if=none,id=disk,file=disk,cache=unsafe "${hardware[@]}" \
        -drive if=none,id=input,format=raw,file=input,readonly=on -device virtio-blk-pci,drive=input,serial=input,addr=5 \
        -drive if=none,id=output,format=raw,file=output -device virtio-blk-pci,drive=output,serial=output,addr=6
    wait $!
}

# boot STAGE FROM [TAR_ARGUMENT...]: in the current folder, the server that the folder FROM holds
# runs that stage of server.sh, with these files.
boot() {
    local format=qcow2
    [[ $2 != *-disk.done ]] || format=raw
    qemu-img create -q -f qcow2 -F $format -b "$2/disk" disk
    cp -r "$2/tpm" "$2/variables" .
    echo "$1" >stage
    tar -cf input stage -C "$tests" server.sh fleet.sh migration.sh options.sh -C ../system lib.sh "${@:3}"
    truncate --size +1M input
    truncate --size 256M output
    # There the first boot fails, and resets the server.
    [[ $1 != ?-fallback ]] || run_server "$1"
    run_server "$1"
    tar -xf output
    [[ -d results ]] || fail "$(tail -n 40 console)"
    rm input output
}
