#!/bin/sh
# suites:
# `motte cap` must not pass for done where the firmware lists a TPM that Linux cannot reach.
set -eu
. "$TEST_LIB"

mv /dev/tpmrm0 /dev/hidden-tpm
trap 'mv /dev/hidden-tpm /dev/tpmrm0' EXIT
expect_status 1 motte cap
expect_output "the firmware lists a TPM"
expect_status 0 unshare -m sh -c 'mount -t tmpfs tmpfs /sys/firmware/acpi/tables && motte cap'
