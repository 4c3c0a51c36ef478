#!/bin/sh
# Usage: headers.sh OUTPUT
# Assembles include/tlibc. Headers that would declare too much are our own, in
# include/; the others come from musl and the compiler. There are no more files
# than in Intel's SDK, because they would hide an application's own signal.h,
# locale.h and so on.
set -eu
out=$1
here=$(dirname "$0")
musl=/usr/include/x86_64-linux-musl
compiler=$(gcc -print-file-name=include)

rm -rf "$out"
mkdir -p "$out"
cp -R "$here/include/." "$out"

cp "$compiler/iso646.h" "$compiler/stdalign.h" "$compiler/stdbool.h" "$out"

# Intel's headers define C99's macros under every standard, C++03 too.
always() {
    sed -E "s/^#if (.*$1)/#if 1 || \\1/" "$compiler/$2"
}
always __STRICT_ANSI__ stdarg.h >"$out/stdarg.h"
always 199901L float.h >"$out/float.h"
# Clang lacks GCC's predefined macros for constants and lower limits.
always '!defined __cplusplus' stdint-gcc.h | sed -E 's/__INT(64|MAX)_C\(c\)/c ## L/; s/__UINT(64|MAX)_C\(c\)/c ## UL/
    s/__UINT32_C\(c\)/c ## U/; s/__U?INT[0-9]+_C\(c\)/c/
    s/__(WCHAR|SIG_ATOMIC)_MIN__/INT32_MIN/; s/__WINT_MIN__/0U/' >"$out/sys/stdint.h"

cp "$musl/bits/errno.h" "$out/sys/_errno.h"
cp "$musl/complex.h" "$out"
sed -e "/<bits\/fenv.h>/{r $musl/bits/fenv.h" -e 'd}' "$musl/fenv.h" >"$out/fenv.h"

# int_fast16_t and int_fast32_t are the compiler's long, not musl's int.
sed -E '/<features.h>|<bits\/alltypes.h>|__NEED_|wcsto[iu]max/d
    s/^(#define (PRI|SCN).FAST(16|32)) +/\1 "l" /' "$musl/inttypes.h" >"$out/inttypes.h"

# Intel's math.h does not depend on feature macros, and lacks the deleted names.
sed -E '/<features.h>|__NEED_|MAXFLOAT|define HUGE /d
    s/^#if.*_SOURCE.*/#if 1/
    s/^#include <bits\/alltypes.h>/#include <float.h>\n#include <sys\/_types.h>\n#include <sys\/limits.h>\n\ntypedef float float_t;\ntypedef double double_t;/' \
    "$musl/math.h" >"$out/math.h"

# Applications name this folder with -I, and build with many warnings on.
find "$out" -name '*.h' -exec sed -i '1i #pragma GCC system_header' {} +
