#!/bin/sh
# Runs cases one after another and prints a verdict for each. run.sh starts this in
# build/system-tests, on an emulated server or, for host cases, on the host.
#
# Usage: run-cases.sh guest|host CASE...

side=$1
shift
here=$(dirname "$0")
export TEST_LIB="$here/lib.sh"
# shellcheck source=lib.sh
. "$TEST_LIB"
work=$(mktemp -d)
group=
trap '[ -z "$group" ] || kill -TERM -"$group" 2>/dev/null; rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM

default_limit=300
kernel_trouble='WARNING:|BUG:|Oops|Call Trace:'

# Cases get the same tools on every emulator, and cannot disturb a boot that runs beside theirs.
prepare_guest() {
    mkdir "$work/bin"
    busybox --install -s "$work/bin"
    PATH=$work/bin:$PATH
    if grep -q -w overlay /proc/filesystems; then
        layers=$(mktemp -d -p /run)
        mkdir "$layers/upper" "$layers/work"
        mount -t overlay overlay -o "lowerdir=.,upperdir=$layers/upper,workdir=$layers/work" "$PWD" &&
            cd "$(pwd -P)" || exit
    fi
    free_pages=$(status_field epc_free_pages)
    reports=0
}

# Runs NAME[:ARGUMENT][@MODE], and ends whatever it leaves running.
run_case() {
    name=${1%@*}
    mode=gu
    argument=
    case $1 in *@*) mode=${1#*@} ;; esac
    case $name in *:*) argument=${name#*:} ;; esac
    script=$here/cases/${name%%:*}.sh
    limit=$(sed -n 's/^# timeout: //p' "$script")
    limit=$((${limit:-$default_limit} * ${TEST_SLOWNESS:-1}))
    mkdir "$work/tmp"
    (
        export TMPDIR="$work/tmp" TEST_MODE="$mode"
        unset MOTTE_MODE MOTTE_HOST_MEMORY
        [ "$mode" != hu ] || export MOTTE_MODE=hu
        exec setsid timeout -s KILL "$limit" sh "$script" ${argument:+"$argument"}
    ) </dev/null &
    group=$!
    wait "$group"
    status=$?
    kill -KILL -"$group" 2>/dev/null
    group=
    rm -rf "$work/tmp"
    [ "$status" != 137 ] || echo "killed; the limit is $limit s"
    return "$status"
}

kernel_is_quiet() {
    before=$reports
    reports=$(dmesg | grep -c -E "$kernel_trouble")
    [ "$reports" -gt "$before" ] || return 0
    echo "the kernel reported trouble:"
    dmesg | tail -n 80
    return 1
}

# The pages of a killed process come back a moment after it has gone.
epc_is_returned() {
    for _ in $(seq 100); do
        now=$(status_field epc_free_pages)
        [ "$now" != "$free_pages" ] || return 0
        sleep 0.1
    done
    echo "free EPC pages: ${free_pages:-no monitor} before, ${now:-no monitor} after"
    free_pages=$now
    return 1
}

[ "$side" = host ] || prepare_guest
for case; do
    started=$(date +%s)
    run_case "$case" >"$work/log" 2>&1
    status=$?
    if [ "$side" = guest ]; then
        kernel_is_quiet >>"$work/log" || status=1
        epc_is_returned >>"$work/log" || status=1
    fi
    case $status in
    0) verdict=passed ;;
    77) verdict=skipped ;;
    *) verdict=FAILED ;;
    esac
    echo "$verdict $case ($(($(date +%s) - started)) s)"
    if [ "$verdict" != passed ] || [ -n "${VERBOSE-}" ]; then
        awk '{ print "    " $0 }' "$work/log"
    fi
done
