#!/bin/sh
# suites:
# The launch has the protection no-suspend exactly if Linux, too, found no S3 in the firmware.
set -eu
. "$TEST_LIB"

states=$(dmesg | grep 'ACPI: .*(supports S0') || fail "Linux names no states of sleep"
expect_status 0 motte status
case $states in *S3*) offered=yes ;; *) offered=no ;; esac
case $output in *no-suspend*) reported=no ;; *) reported=yes ;; esac
echo "$states"
expect_equal "whether the launch can be suspended" $reported $offered
