#!/bin/sh
# Usage: archive.sh OUTPUT LIBSGX_TSTDC OBJECT...
# Makes libsgx_tcxx.a from the compiler's libstdc++ and unwinder. They were built
# for glibc. Each function of glibc that they call and tlibc lacks is renamed, as
# renames.txt says or else with the prefix __cxx_, and our objects define it.
set -eu
export LC_ALL=C
out=$1
tstdc=$2
shift 2
here=$(cd "$(dirname "$0")" && pwd)

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

# Left out: files, clocks and the debug mode, so that their use fails at link
# time; and what src/ replaces.
mkdir members
ar x --output members "$(g++ -print-file-name=libstdc++.a)"
ar x --output members "$(g++ -print-file-name=libgcc_eh.a)"
(cd members && rm -- *fs_*.o *fstream-inst.o basic_file.o ext11-inst.o globals_io.o ios_init.o *chrono.o \
    debug.o compatibility-debug_* parallel_settings.o emutls.o eh_alloc.o pure.o random.o vterminate.o)
ar qcD result.a members/*.o

symbols() { nm -gj "$@" 2>/dev/null | grep -E '^[A-Za-z_][A-Za-z0-9_]*$' | sort -u; }

# tlibc's extras do not count, since an application may define those names.
sed '/^#/d' "$here/renames.txt" >renames
{
    symbols --defined-only result.a "$tstdc" "$@" | grep -vxF "$(ar t "$tstdc" | sed -n 's/^extra_\(.*\)\.o$/\1/p')"
    printf '%s\n' _GLOBAL_OFFSET_TABLE_ __tls_get_addr abort pthread_create pthread_join
    cut -d' ' -f1 renames
} | sort -u >settled
symbols -u result.a | grep -Ev '^_(Z|ITM_)' | comm -23 - settled | sed 's/.*/& __cxx_&/' >>renames
objcopy --strip-debug --redefine-syms=renames result.a
ar qsD result.a "$@"

symbols --defined-only result.a "$tstdc" >defined
missing=$(symbols -u result.a | grep -E '^__(cxx|musl)_' | comm -23 - defined)
if [ -n "$missing" ]; then
    echo "libsgx_tcxx.a lacks: $missing" >&2
    exit 1
fi
"$here/../libc/check-archive.sh" result.a
mv result.a "$out"
