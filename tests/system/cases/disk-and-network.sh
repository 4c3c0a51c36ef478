#!/bin/sh
# suites:
# Linux's own drivers move data through the monitor's IOMMU. Needs --dma-devices.
set -eu
. "$TEST_LIB"

expect_status 0 motte status
expect_output "^Protections.* iommu"
# Without feature 33, VIRTIO_F_ACCESS_PLATFORM, QEMU would let a device go round the IOMMU.
for device in /sys/bus/virtio/devices/*; do
    expect_equal "feature 33 of $device" "$(cut -c 34 "$device/features")" 1
done
[ -e /sys/class/net/eth1 ] || fail "the kernel lacks virtio_net; remove build/deps/kernels, and run make"

cd "$TMPDIR"
head -c 1048576 /dev/urandom >data
dd if=data of=/dev/vda bs=64k oflag=direct status=none
dd if=/dev/vda bs=64k count=16 iflag=direct status=none | cmp - data

# The second card gets a network stack of its own, or the packets would never leave the first.
mkfifo apart moved
unshare -n sh -ec 'echo >apart; read -r _ <moved
    ip address add 192.0.2.2/24 dev eth1; ip link set eth1 up; exec nc -l -p 7000 -e dd of=received' &
read -r _ <apart
ip link set eth1 netns $!
echo >moved
ip address add 192.0.2.1/24 dev eth0
ip link set eth0 up
until grep -q ':1B58 ' "/proc/$!/net/tcp" "/proc/$!/net/tcp6"; do
    sleep 0.1
done
nc 192.0.2.2 7000 <data
wait $!
cmp received data
ip address flush dev eth0
ip link set eth0 down
