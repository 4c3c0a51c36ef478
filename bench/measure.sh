#!/bin/sh
# Runs groups of experiments on this machine, and prints their records. make copies it beside them.
#
# Usage: measure.sh GROUP...
set -eu
cd "$(dirname "$0")"
unset MOTTE_MODE MOTTE_HOST_MEMORY TEST_MODE

scratch=${BENCH_SCRATCH:-$PWD}
if [ "${BENCH_UNIT-}" = instructions ]; then
    # Each wait for one of the host's files would count as instructions.
    scratch=/run
    # So would each byte of a REP MOVSB, so glibc is told to use vectors.
    export GLIBC_TUNABLES=glibc.cpu.x86_rep_movsb_threshold=0x1000000:glibc.cpu.x86_rep_stosb_threshold=0x1000000
fi
folder=$(mktemp -d -p "$scratch")
trap 'rm -r "$folder"' EXIT

# run PROGRAM VARIANT ARGUMENT...
run() (
    case $2 in
    p) export TEST_MODE=p ;;
    hu*) export MOTTE_MODE=hu ;;
    esac
    case $2 in *buffer) export MOTTE_HOST_MEMORY=buffer ;; esac
    program=$1
    shift
    exec "$program/app" "$@"
)

# in_each_mode PROGRAM ARGUMENT...
in_each_mode() {
    program=$1
    shift
    for mode in gu hu p; do
        run "$program" $mode "$@"
    done
}

# at_sizes EXPERIMENT SIZE...
at_sizes() {
    experiment=$1
    shift
    for size; do
        run memory gu "$experiment" "$size"
        run memory hu "$experiment" "$size"
    done
}

linux_variant() {
    if motte status >/dev/null; then echo monitor; else echo bare; fi
}

for group; do
    echo "Measuring: $group" >&2
    case $group in
    calls)
        in_each_mode calls ecall ocall invalid-opcode barrier barrier-cycle copy
        run calls gu-buffer ecall ocall copy
        run calls hu-buffer ecall ocall copy
        ;;
    switchless)
        in_each_mode calls switchless-ecall
        in_each_mode calls switchless-ocall
        ;;
    live:*) in_each_mode scale live "${group#*:}" ;;
    create:*)
        cp scale/app scale/enclave.signed.so "scale/${group#*:}M.signed.so" "$folder"
        run "$folder" gu create "${group#*:}"
        ;;
    host-memory)
        at_sizes host-pages 100 1000 10000
        at_sizes random-reads 1000 10000 100000
        at_sizes large-ecall 102 1024 10240
        at_sizes large-ocall 102 1024 10240
        ;;
    heap)
        at_sizes large-malloc 7 70 700
        at_sizes threaded-malloc 3 32 320
        ;;
    pages) at_sizes add-and-remove 410 4096 40960 ;;
    full-epc)
        at_sizes refused-malloc 2 20
        at_sizes paging 1000 10000
        at_sizes threaded-paging 8
        ;;
    memory:*)
        # One experiment at one size, as in memory:host-pages:1000.
        experiment=${group#*:}
        at_sizes "${experiment%:*}" "${group##*:}"
        ;;
    workloads)
        run workloads native
        in_each_mode workloads
        ;;
    sqlite)
        run workloads native ycsb-a
        run workloads gu ycsb-a
        ;;
    linux) run linux "$(linux_variant)" system-call fork page-fault context-switch pipe ;;
    compile)
        cp "$(cc -print-prog-name=cc1)" linux/sample.i "$folder"
        ldd "$folder/cc1" | awk '$2 == "=>" { print $3 }' | xargs cp -t "$folder"
        install -D -t "$folder/lib64" /lib64/ld-linux-x86-64.so.2
        BENCH_COMPILER_FOLDER=$folder run linux "$(linux_variant)" compile
        ;;
    run-*) run/measure.sh "$folder" "${group#run-}" ;;
    unload) motte unload >/dev/null ;;
    status) motte status --json >status.json ;;
    simulation)
        run simulation/calls simulation memcpy copy
        run simulation/calls simulation-buffer copy
        ;;
    *)
        echo "measure.sh: there is no group '$group'" >&2
        exit 2
        ;;
    esac
done
