#!/bin/sh
# Stands in for efibootmgr in a fake root, where each file of /nvram is a line of its listing.

case $1 in
--verbose) cat /nvram/* 2>/dev/null || true ;;
--create-only) printf 'Boot0007* %s\tHD(1,GPT,abcd-1)/File(%s)\n' "$7" "$9" >/nvram/Boot0007 ;;
--bootorder) echo "BootOrder: $2" >/nvram/BootOrder ;;
--bootnext) echo "BootNext: $2" >/nvram/BootNext ;;
--delete-bootnext) rm /nvram/BootNext ;;
--delete-bootnum) rm "/nvram/Boot$3" ;;
*) exit 1 ;;
esac
