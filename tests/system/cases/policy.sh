#!/bin/sh
# suites: full last
# A hostile kernel tries the primary VM's policy. Once the monitor has gone, it gets through.
set -eu
. "$TEST_LIB"

wrong=0
# expect OUTCOME REQUEST...
expect() {
    wanted=$1
    shift
    got=$(try_in_kernel "$@")
    [ "$got" = "$wanted" ] || { echo "$*: $got, not $wanted" && wrong=1; }
}

server=qemu
on_bochs && server=bochs-amd
grep -q GenuineIntel /proc/cpuinfo && server=intel

# The servers that emulate it, the outcome under the monitor and without it, the request.
cat >"$TMPDIR/table" <<END
*     #GP      changed  flip 0x1b 0x1000             APIC_BASE
*     kept     changed  flip 0x20e 0x100000          an MTRR
*     changed  changed  flip 0xc0000103 1            TSC_AUX, which is open
*     kept     changed  restart-pic
*     #GP      ran      outs 0xcf9
*     ran      ran      out 0xcf9 1 0                no reset
*     ran      ran      nop
[qb]* #GP      changed  flip 0xc0000080 0x1000       EFER.SVME
[qb]* #GP      changed  flip 0xc0010117 0x1000       VM_HSAVE_PA
qemu  #GP      kept     flip 0xc0010114 2            VM_CR.R_INIT
qemu  #GP      kept     flip 0xc0010010 0x200000     SYSCFG
qemu  #GP      kept     flip 0xc001001a 0x1000000    TOP_MEM
qemu  #GP      kept     flip 0xc0010113 2            SMM_MASK
qemu  kept     changed  flip 0x1a0 0x400000000       MISC_ENABLE: no-execute
qemu  changed  changed  flip 0x1a0 0x10000           MISC_ENABLE: SpeedStep
qemu  kept     changed  flip 0xd90 0x1000            one that the policy does not name
END
# try_table COLUMN
try_table() {
    while read -r servers guarded bare request; do
        [ "$1" = guarded ] || guarded=$bare
        # shellcheck disable=SC2254 # a pattern
        case $server in $servers) expect "$guarded" "$request" ;; esac
    done <"$TMPDIR/table"
}
try_table guarded

# The guest's real EFER.SVME or CR4.VMXE is set, so only the monitor makes these fault.
instructions="vmrun vmload vmsave stgi clgi skinit invlpga"
[ $server != intel ] || instructions="vmxon vmxoff vmptrst vmread vmlaunch invept"
for instruction in $instructions; do
    expect '#UD' "$instruction"
done
# QEMU takes INVD for WBINVD.
[ $server = qemu ] || expect '#GP' invd

# An address must be Linux's RAM to its last byte, and no CPU leaves while there are keys.
leave=0x4d000003 status=0x4d000004 invalid=0x10001 wrong_state=0x10004
monitor=$(status_field monitor_start)
expect 0x0 call $status
# Where RAM ends, a check of the first byte alone would let the monitor run off the end.
ends=$(sed -n 's/^[0-9a-f]*-\([0-9a-f]*\) : System RAM$/0x\1/p' /proc/iomem)
last_words=$(for end in $ends; do echo $(((end + 1) / 4096 * 4096 - 8)); done)
[ -n "$last_words" ] || fail "found no RAM"
for address in $last_words "$monitor" "$(status_field epc_start)" 0xfee00000 -8; do
    expect $invalid call $status "$address"
done
expect $wrong_state call $leave

is_refused() {
    if (echo "$1" >"$2") 2>/dev/null; then
        echo "'$1' was written to $2" && wrong=1
    fi
}
[ "$(nproc)" = 1 ] || is_refused 0 /sys/devices/system/cpu/cpu1/online
if grep -q -s freeze /sys/power/state; then
    # Should it be allowed, the machine then wakes by itself.
    [ ! -e /sys/power/pm_test ] || echo freezer >/sys/power/pm_test
    is_refused freeze /sys/power/state
    dmesg | grep -q "cannot sleep under the monitor" || fail "the refusal to sleep has no reason"
fi
kvm=probe/$MOTTE_VM_KERNEL/named_like_kvm.ko
insmod "$kvm" 2>/dev/null && echo "KVM was loaded" && wrong=1

# None of this has cost the keys.
expect_status 0 motte log
case $output in *"is wiped"*) fail "$output" ;; esac
[ $wrong = 0 ] || exit 1

motte unload
try_table bare
insmod "$kvm"
rmmod kvm_intel
if [ "$(nproc)" -gt 1 ] && ! on_bochs; then
    echo 0 >/sys/devices/system/cpu/cpu1/online
    echo 1 >/sys/devices/system/cpu/cpu1/online
fi
launch_again
exit $wrong
