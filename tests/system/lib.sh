# shellcheck shell=sh
# Helpers for the cases: . "$TEST_LIB"

fail() {
    echo "$*" >&2
    exit 1
}

# expect_equal WHAT ACTUAL EXPECTED
expect_equal() {
    [ "$2" = "$3" ] || fail "$1 is '$2', not '$3'"
}

# expect_status STATUS COMMAND...: what the command said is left in $output.
expect_status() {
    expected=$1
    shift
    output=$("$@" 2>&1) && actual=0 || actual=$?
    [ "$actual" = "$expected" ] || fail "'$*' ended with $actual, not $expected, and said: $output"
}

# expect_output PATTERN...: each is found in $output.
expect_output() {
    for pattern; do
        printf '%s\n' "$output" | grep -q -e "$pattern" || fail "no '$pattern' in: $output"
    done
}

# expect_same_in_enclave COMMAND...: it succeeds and prints the same under motte run as on Linux.
expect_same_in_enclave() {
    expect_status 0 "$@"
    on_linux=$output
    [ -n "$on_linux" ] || fail "'$*' prints nothing to compare"
    expect_status 0 motte run -- "$@"
    expect_equal "what '$*' prints in an enclave" "$output" "$on_linux"
}

# The first value of this name in `motte status --json`.
status_field() {
    motte status --json | sed -n "s/^ *\"$1\": \"*\([^\",]*\).*/\1/p" | head -n 1
}

# Only Bochs boots the cloud kernels.
on_bochs() {
    [ "${MOTTE_VM_KERNEL%-cloud}" != "$MOTTE_VM_KERNEL" ]
}

load_probe() {
    [ -e /dev/motte-probe ] || insmod "probe/$MOTTE_VM_KERNEL/probe.ko"
}

load_hypercall_probe() {
    load_probe
    [ -e /dev/motte-hypercalls ] || insmod "probe/$MOTTE_VM_KERNEL/hypercall_probe.ko"
}

# `motte launch`, on a server that may have every weakness, as the emulated ones do.
launch() {
    motte launch --allow-weakness reset,suspend,cpu "$@"
}

# Launches the monitor as this boot does. A second launch cannot be an attested one.
launch_again() {
    # shellcheck disable=SC2086 # a list of options
    motte launch --development ${MOTTE_VM_LAUNCH#--development} "$@"
}

# After cpu_probe.ko, loaded with send_nmis=1, has been removed.
expect_each_nmi_once() {
    read -r sent received <<END
$(dmesg | sed -n 's/.*NMIs: \([0-9]*\) sent, \([0-9]*\) received/\1 \2/p' | tail -n 1)
END
    echo "$sent NMIs"
    [ "$sent" -gt 0 ] || fail "no NMI was sent"
    expect_equal "the number of NMIs received" "$received" "$sent"
}

# Prints what comes of a request to policy_probe.ko.
try_in_kernel() {
    [ -e /sys/module/policy_probe ] || insmod "probe/$MOTTE_VM_KERNEL/policy_probe.ko"
    echo "$*" >/sys/module/policy_probe/parameters/try
    cat /sys/module/policy_probe/parameters/try
}

# Every exit but Linux's own CPUIDs and hypercalls. Those that interrupts cause are included.
enclave_exits() {
    motte status --json | tr -d '",:' | awk '
        $1 == "vm_exits" || $1 == "ring_switches" { sum += $2 }
        $1 == "cpuid_exits" || $1 == "hypercalls" { sum -= $2 }
        END { print sum }'
}

# Sets $exits to their number while a command runs, and $entries to that of EENTER and ERESUME.
count_exits() {
    entries=$(($(status_field eenters) + $(status_field eresumes)))
    exits=$(enclave_exits)
    "$@" >"$TMPDIR/output"
    exits=$(($(enclave_exits) - exits))
    entries=$(($(status_field eenters) + $(status_field eresumes) - entries))
}

# await PROCESS COMMAND...: waits until the command succeeds, for as long as the process lives.
await() {
    awaited=$1
    shift
    until "$@"; do
        kill -0 "$awaited" 2>/dev/null || "$@" || fail "process $awaited ended before: $*"
        sleep 0.1
    done
}

# The addresses on which the host listens on this port, as Linux prints them.
listeners() {
    cat /proc/net/tcp /proc/net/tcp6 2>/dev/null |
        awk -v port="$(printf %04X "$1")" '$4 == "0A" && sub(":" port "$", "", $2) { print $2 }'
}

is_listening() {
    [ -n "$(listeners "$1")" ]
}

# unused_ports COUNT: they lie below those that Linux hands out.
unused_ports() {
    for port in $(shuf -i 20000-30000 -n 100); do
        is_listening "$port" || echo "$port"
    done | head -n "$1"
}

# recorded EXPERIMENT VARIANT KEY: from what bench/measure.sh has printed into $TMPDIR/records.
recorded() {
    sed -n "s/^$1 $2 .*\<$3=\([^ ]*\).*/\1/p" "$TMPDIR/records" | grep . || fail "no $3 of $1 in $2"
}

# expect_between EXPERIMENT VARIANT KEY LEAST MOST
expect_between() {
    actual=$(recorded "$1" "$2" "$3")
    awk "BEGIN { exit !($4 <= $actual && $actual <= $5) }" ||
        fail "$1 in $2 has $actual $3, not $4 to $5"
}
