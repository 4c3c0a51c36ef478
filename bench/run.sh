#!/bin/bash
# Runs the benchmarks that make has built, and leaves the results in build/bench.
#
# Usage: run.sh [--accel ACCEL] [--epc SIZE] [--unload] [--profile] [GROUP...]
#
# It measures this machine if the monitor runs on it, and an emulated server otherwise.
#   --accel     kvm measures cycles under `motte vm --accel kvm`; nested-kvm only tries that path
#   --epc       the emulated server's EPC; the group full-epc fills it, and is quick with 32M
#   --unload    on this machine, ends by unloading the monitor to measure Linux without it
#   --profile   on the emulated server, also counts each address in profile.txt
#   GROUP       only these groups of measure.sh, under the monitor
set -euo pipefail

top=$(realpath "$(dirname "$0")/..")
export PATH=$top/build/bin:$PATH
cd "$top/build/bench"

groups=(status calls live:{1,10,100} workloads create:{8,64,512} host-memory heap pages linux compile
    run-{calls,start,built-start,redis,nginx,lighttpd,postgres,processes,connections})
without_monitor=(unload linux compile)
may_unload=no
accel=
epc=768M
plugin_options=counts=counts.txt
while [[ ${1-} == -* ]]; do
    case $1 in
    --accel) accel=${2:?--accel needs a value} && shift ;;
    --epc) epc=${2:?--epc needs a value} && shift ;;
    --unload) may_unload=yes ;;
    --profile) plugin_options+=,profile=profile.txt ;;
    *) echo "usage: run.sh [--accel ACCEL] [--epc SIZE] [--unload] [--profile] [GROUP...]" >&2 && exit 2 ;;
    esac
    shift
done
is_whole=$(($# == 0))
((is_whole)) || groups=("$@") without_monitor=()

on_this_machine() {
    ((!is_whole)) || groups+=(switchless)
    [[ $may_unload == no ]] || groups+=("${without_monitor[@]}")
    BENCH_UNIT=cycles ./measure.sh "${groups[@]}"
}

under_kvm() {
    ((!is_whole)) || groups+=(switchless)
    BENCH_UNIT=cycles BENCH_SCRATCH=/run motte vm --accel "$accel" --epc "$epc" --firmware bios -- \
        ./measure.sh "${groups[@]}" "${without_monitor[@]}" </dev/null
}

# Prints the build of the plugin that this machine's QEMU accepts.
find_plugin() {
    local plugin
    for plugin in ./qemu_plugin-*.so; do
        if qemu-system-x86_64 -plugin "$plugin,counts=/dev/null" -machine none -accel tcg -nodefaults \
            -display none -monitor stdio <<<quit &>/dev/null; then
            echo "$plugin"
            return
        fi
    done
    echo "run.sh: this QEMU accepts no build of the plugin" >&2
    return 1
}

# count_instructions EPC GROUP...
count_instructions() {
    local plugin epc=$1
    shift
    plugin=$(find_plugin),$plugin_options
    # motte vm finds QEMU through PATH.
    mkdir -p with-plugin
    printf '#!/bin/bash\nexec %q -plugin %s "$@"\n' "$(command -v qemu-system-x86_64)" "$plugin" \
        >with-plugin/qemu-system-x86_64
    chmod +x with-plugin/qemu-system-x86_64
    PATH=$PWD/with-plugin:$PATH BENCH_UNIT=instructions motte vm --icount --epc "$epc" -- \
        ./measure.sh "$@" </dev/null >counted.txt
    if [[ $(wc -l <counted.txt) != "$(wc -l <counts.txt)" ]]; then
        echo "run.sh: QEMU's plugin has not seen the same experiments as the server" >&2
        exit 1
    fi
    paste -d ' ' counted.txt counts.txt
}

on_emulated_server() {
    ((!is_whole)) || count_instructions 32M full-epc
    count_instructions "$epc" "${groups[@]}" "${without_monitor[@]}"
    # A worker needs a second CPU, and then RDTSC no longer counts one CPU's instructions.
    ((!is_whole)) || motte vm --cpus 2 --firmware bios -- ./measure.sh switchless </dev/null
}

in_simulation() {
    BENCH_UNIT=cycles ./measure.sh simulation
    "$top/tests/programs/crypto/speed.sh" ../simulation-tests/crypto/app |
        awk 'NR > 1 { print $1, "simulation megabytes_per_second=" $2; print $1, "openssl megabytes_per_second=" $3 }'
}

unset BENCH_UNIT
rm -f status.json results.*
{
    if [[ $accel == *kvm ]]; then
        under_kvm
    elif [[ -n $accel ]]; then
        echo "run.sh: --accel takes kvm or nested-kvm" >&2 && exit 2
    elif motte status >/dev/null 2>&1; then
        on_this_machine
    else
        on_emulated_server
    fi
    ((!is_whole)) || in_simulation
} >records.txt
"$top/build/cargo/debug/motte-bench-report" . ${accel:+"$accel"}
echo "The results are in $PWD: results.md, results.json and results.svg"
