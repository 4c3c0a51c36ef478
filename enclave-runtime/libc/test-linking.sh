#!/bin/sh
# Usage: test-linking.sh SDK
# What compiles and links under Intel's flags, and what must not.
set -eu
export LC_ALL=C
sdk=$1
here=$(cd "$(dirname "$0")" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

fail() {
    echo "trusted libraries: $*" >&2
    exit 1
}

# Compiles standard input to enclave.o.
compile() {
    gcc -nostdinc -fpie -fvisibility=hidden -fstack-protector-strong -fno-builtin-printf -Werror -Wall -Wextra \
        -Wconversion -Wshadow -Wundef -Wredundant-decls -Wcast-qual \
        -I"$sdk/include" -I"$sdk/include/tlibc" -I"$sdk/include/libcxx" "$@" -c - -o enclave.o
}

# Without --gc-sections, libsgx_pthread.a or any OCALL, which is the hardest case.
link() {
    g++ enclave.o tables.o -o enclave.so -nostdlib -L"$sdk/lib64" \
        -Wl,--whole-archive -lsgx_trts -lsgx_tcmalloc -Wl,--no-whole-archive \
        -Wl,--start-group -lsgx_tstdc -lsgx_tstdcxx -Wl,--end-group \
        -Wl,-Bstatic,-Bsymbolic,--no-undefined,-pie,-eenclave_entry,--export-dynamic,--defsym,__ImageBase=0 2>errors
}

expect_undefined() {
    if link; then fail "an enclave that needs $* linked"; fi
    for name; do
        grep -q "undefined reference to .*$name" errors || fail "$name should be missing: $(cat errors)"
    done
}

echo 'const unsigned long g_ecall_table = 0, g_dyn_entry_table = 0;' | compile -x c
mv enclave.o tables.o

own_names='typedef int FILE, pid_t; struct timespec { int own; }; enum { stdout, SEEK_SET, LC_ALL };
    void printf(const char *, ...); void open(void); void time(void); void getenv(void);'

for header in "$sdk"/include/tlibc/*.h "$sdk"/include/tlibc/sys/*.h; do
    echo "#include \"$header\"" | compile -x c -std=c99 -fsyntax-only || fail "$header does not stand alone"
done
printf '#include "%s"\n' "$sdk"/include/tlibc/*.h >all.h
printf '#include "all.h"\n%s\n' "$own_names" | compile -x c

for language in 'c -std=c89' 'c++ -std=c++03'; do
    # shellcheck disable=SC2086 # two arguments
    compile -x $language <<'EOF' || fail "C99's macros are missing in $language"
#include "all.h"
#if UINT64_C(1) << 63 < UINT32_MAX || !defined va_copy || !defined DECIMAL_DIG
#error
#endif
EOF
done

for standard in c++03 c++11 c++17; do
    printf '#include <bits/stdc++.h>\nextern "C" { %s }\ntypedef char pthread_t, pthread_mutex_t;\n' "$own_names" |
        compile -x c++ -std=$standard -fsyntax-only || fail "the headers clash with an application in $standard"
done

printf '#include <sgx_intrin.h>\n#include <cstdlib>\n#include <climits>\n' |
    compile -x c++ -fsyntax-only -isystem "$(gcc -print-file-name=include)" || fail "the intrinsics do not compile"

compile -x c++ -std=c++11 <<'EOF' || fail "<vector> does not imply what libc++'s does"
#define printf own_printf
#include <vector>
int own_printf(const char *);
static_assert(std::is_same<decltype(NULL), int>::value, "overloads on NULL resolve as with Intel's headers");
int use() {
    std::vector<int> v(strlen("ab"));
    std::sort(v.begin(), v.end());
    return *std::make_shared<int>(INT_MAX) + std::function<int()>([] { return printf(""); })();
}
EOF

compile -x c++ -std=c++14 -mavx2 <<'EOF'
#include <condition_variable>
#include <iostream>
#include <random>
#include <sstream>
std::mutex mutex;
std::condition_variable changed;
std::string use() {
    std::unique_lock<std::mutex> lock(mutex);
    changed.wait(lock);
    std::ostringstream out;
    out << std::random_device()();
    return out.str();
}
EOF
link || fail "streams and locks do not link: $(cat errors)"

compile -x c++ -std=c++14 <<'EOF'
#include <condition_variable>
#include <thread>
void use(std::condition_variable &changed, std::unique_lock<std::mutex> &lock) {
    std::this_thread::sleep_for(std::chrono::seconds(1));
    changed.wait_for(lock, std::chrono::seconds(1));
}
EOF
expect_undefined sleep_for steady_clock::now timedwait

set -- printf puts fopen fwrite open read socket time clock_gettime rand getenv exit mmap syscall
for name; do
    echo "void $name(void); void use_$name(void) { $name(); }"
done | compile -x c -fno-builtin
expect_undefined "$@"

# Some projects preprocess against glibc, and define system calls as an older glibc declared them.
for zone in 'struct timezone' void; do
    cat >old.c <<EOF
#include <fcntl.h>
#include <sys/time.h>
int gettimeofday(struct timeval *now, $zone *zone) { return zone ? fcntl(0, F_GETFD) : gettimeofday(now, 0); }
int own_fcntl(void) __asm__("fcntl");
int own_fcntl(void) { return 0; }
EOF
    gcc -I"$sdk/include" -D_FILE_OFFSET_BITS=64 -E old.c | compile -x cpp-output
    link || fail "an enclave with its own fcntl does not link: $(cat errors)"
done

# The archives pass check-archive.sh when they are built. It must be able to refuse.
for instruction in syscall cpuid 'mov %fs:0x10, %rax'; do
    echo "$instruction" | as -o bad.o
    if "$here/check-archive.sh" bad.o 2>errors; then fail "check-archive.sh accepts $instruction"; fi
done
echo "trusted libraries: headers and linking ok"
