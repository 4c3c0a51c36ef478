#!/bin/bash
# Installs the packages on Debian servers that boot from disk; docs/install.md lists the stages.
# Needs root, for debootstrap. Nothing is installed on this machine.
#
# Usage: run.sh BUILD 12|13 [STAGE...]
#
# Each stage starts from what the stages that it needs left in BUILD/install-test. A named stage
# runs again, after those of them that have not run yet.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

tests=$(dirname "$(realpath "$0")")
build=$(realpath "$1") debian=$2
shift 2
work=$build/install-test/$debian debs=$build/deb
# shellcheck source=../system/lib.sh
. "$tests/../system/lib.sh"
# shellcheck source=../../scripts/debian-suite.sh
. "$tests/../../scripts/debian-suite.sh"
. "$tests/options.sh"
. "$tests/root.sh"
. "$tests/system.sh"
. "$tests/emulator.sh"
. "$tests/outside.sh"

# A stage that boots takes its disk from the first that it needs.
declare -A needs=(
    [base]="" [owner]="" [packages]=""
    [a-disk]="base owner" [a-setup]=a-disk [a-launch]=a-setup [a-upgraded]=a-launch
    [a-secure]=a-upgraded [a-shim]=a-secure [a-fallback]=a-shim [a-small]=a-setup
    [b-disk]=a-disk [b-setup]="b-disk a-setup" [b-launch]="b-setup a-launch" [b-upgraded]="b-launch a-upgraded"
    [b-refused]=b-upgraded [b-fallback]=b-refused
    [released-disk]=base [released]=released-disk
    [owned]=released [owned-upgrade]="owned a-disk" [owned-image]=owned-upgrade
    [ownerless-upgrade]="released a-disk" [ownerless-image]=ownerless-upgrade
    [ownerless-entry]=ownerless-image [way-back]=ownerless-entry
)
# What they need of the first release does not change, and so is kept from run to run.
default_stages=(a-{disk,setup,launch,upgraded,secure,shim,fallback,small} b-{disk,setup,launch,upgraded,refused,fallback})
[[ $debian != 12 ]] || default_stages+=(owned-{upgrade,image} ownerless-{upgrade,image,entry} way-back packages)

# inputs STAGE: sets $files to tar's arguments for what that stage needs beside the scripts.
inputs() {
    case $1 in
    a-setup) files=(-C "$work/owner.done" owner.key) ;;
    a-upgraded) files=(-C "$build/system-tests" attestation) ;;
    b-setup) files=(-C "$work/a-setup.done/results" approval) ;;
    b-launch) files=(-C "$work/a-launch.done/results" approval) ;;
    released) files=(-C "$tests/../../cli/setup/src/samples" setup-1.conf) ;;
    *-upgrade) files=(-C "$build" --exclude 'motte-vm_*' --exclude 'motte-sdk_*' deb -C "$work/a-disk.done" module) ;;
    *) files=() ;;
    esac
}

run_stage() {
    local files
    cd "$2"
    case $1 in
    base | owner | packages | *-disk) "stage_${1//-/_}" "$2" ;;
    *)
        inputs "$1"
        boot "$1" "$work/${needs[$1]%% *}.done" "${files[@]}"
        check_outside "$1"
        ;;
    esac
}

# run STAGE
run() {
    local folder=$work/$1.running needed
    for needed in ${needs[$1]}; do
        [[ -d $work/$needed.done ]] || run "$needed"
    done
    forget "$1"
    rm -rf --one-file-system "$folder"
    mkdir -p "$folder"
    SECONDS=0
    # In the background, because `set -e` does not apply to what is left of `||`.
    run_stage "$1" "$folder" >"$folder/log" 2>&1 &
    wait $! || fail "$(tail -n 50 "$folder/log")"$'\n'"FAILED $1 on Debian $debian; see $folder"
    mv "$folder" "$work/$1.done"
    echo "passed $1 on Debian $debian in $SECONDS s"
}

# A stage's disk holds only its differences from an earlier one, so it goes when that does.
forget() {
    local later
    rm -rf "$work/$1.done"
    for later in "${!needs[@]}"; do
        [[ " ${needs[$later]} " != *" $1 "* ]] || forget "$later"
    done
}

((EUID == 0)) || fail "debootstrap needs root"
[[ $debian == 1[23] ]] || fail "the releases of Debian are 12 and 13"
stages=("${@:-${default_stages[@]}}")
for stage in "${stages[@]}"; do
    [[ -v needs[$stage] ]] || fail "the stages are: $(printf '%s\n' "${!needs[@]}" | sort | xargs)"
done
for stage in "${stages[@]}"; do
    run "$stage"
done
