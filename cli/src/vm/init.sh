#!/bin/busybox sh
# shellcheck shell=dash
# The emulated server's /init. As on a real server, the monitor is launched before any driver
# for a disk or a shared folder is loaded.

export PATH=/bin
busybox mount -t devtmpfs devtmpfs /dev
exec </dev/console >/dev/console 2>&1
busybox mount -t proc proc /proc
busybox mount -t sysfs sysfs /sys

launch() {
    if [ -e /lib/motte/motte.ko ]; then
        busybox insmod /lib/motte/motte.ko || return
    fi
    if [ -e /etc/launch-options ]; then
        busybox xargs motte launch </etc/launch-options
    fi
}

# The agent passes a failure on to the user.
launch >/launch.log 2>&1 || busybox mv /launch.log /launch-failure

while read -r driver; do
    busybox insmod "/lib/modules/$driver"
done </etc/drivers
busybox ip link set lo up

read -r emulator </etc/emulator
exec motte vm-agent "$emulator"
