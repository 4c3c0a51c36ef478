#include "enclave_check.h"
#include "libc_t.h"
#include <errno.h>
#include <mbusafecrt.h>
#include <stdbool.h>

enum { AREA = 1024 };
static unsigned char area[AREA];

static unsigned char pattern(size_t i)
{
    return (unsigned char)(i * 7 + i / 256 + 1);
}

static void fill(void)
{
    for (size_t i = 0; i < AREA; i++)
        area[i] = pattern(i);
}

/* Volatile, so that the compiler cannot put its own code in their place. */
static void *(*volatile move)(void *, const void *, size_t) = memmove;
static void *(*volatile set)(void *, int, size_t) = memset;
static int (*volatile compare)(const void *, const void *, size_t) = memcmp;

static bool moves(size_t to, size_t from, size_t n)
{
    fill();
    bool right = move(area + to, area + from, n) == area + to;
    for (size_t i = 0; i < AREA; i++)
        right &= area[i] == pattern(i - to < n ? i - to + from : i);
    return right;
}

static bool sets(size_t at, size_t n)
{
    fill();
    bool right = set(area + at, 0x1a5, n) == area + at;
    for (size_t i = 0; i < AREA; i++)
        right &= area[i] == (i - at < n ? 0xa5 : pattern(i));
    return right;
}

static bool compares(size_t n)
{
    unsigned char a[AREA] = {0}, b[AREA] = {0};
    b[n] = 1;
    bool right = compare(a, b, n) == 0;
    for (size_t i = n; i--;) {
        /* Bytes are unsigned, and the first difference decides. */
        a[i] = i % 2 ? 0x80 : 0x01;
        b[i] = i % 2 ? 0x7f : 0xff;
        right &= i % 2 ? compare(a, b, n) > 0 : compare(a, b, n) < 0;
    }
    return right;
}

void test_memory(void)
{
    static const size_t places[] = {0, 1, 15, 63, 64, 97, 200};
    for (size_t n = 0; n <= 300; n += n < 140 ? 1 : 7) {
        for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
            CHECK(moves(places[i], 64, n));
            CHECK(moves(62, places[i], n));
            CHECK(sets(places[i], n));
        }
        CHECK(compares(n));
    }
    /* Long moves take wider steps. */
    for (size_t n = 500; n <= 800; n += 13) {
        for (size_t i = 0; i < sizeof places / sizeof *places; i++)
            CHECK(moves(places[i], 64, n) && moves(62, places[i], n));
    }

    char b[4] = "abc";
    CHECK(memcpy_s(b, 4, "xy", 2) == 0 && !strcmp(b, "xyc"));
    CHECK(memmove_s(b, 4, "12345", 5) == ERANGE && !strcmp(b, "xyc"));
    CHECK(memcpy_s(b, 4, "12345", 5) == ERANGE && !memcmp(b, "\0\0\0", 4));
    CHECK(memcpy_s(NULL, 4, "1", 1) == EINVAL && memcpy_s(NULL, 0, NULL, 0) == 0);
    CHECK(memset_s(b, 3, 'z', 9) == EOVERFLOW && !strcmp(b, "zzz"));
    CHECK(memset_s(NULL, 3, 0, 1) == EINVAL);
    CHECK(consttime_memequal("abc", "abd", 2) == 1 && consttime_memequal("abc", "ab\xe3", 3) == 0);
}
