/* Block operations with SSE2, and AVX for long moves. musl's use REP MOVS, which starts slowly on
 * every processor, and compare byte by byte; ECALLs mostly move small blocks. */
#include <stdint.h>
#include <string.h>

typedef char vector __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint64_t word64 __attribute__((aligned(1), may_alias));
typedef uint32_t word32 __attribute__((aligned(1), may_alias));
typedef struct {
    vector a, b;
} __attribute__((may_alias)) pair;

#define AT(type, address) (*(type *)(address))

/* Moves up to two `type`s as a head and a tail, which may overlap. */
#define MOVE_ENDS(type)                                  \
    do {                                                 \
        type head = AT(const type, from);                \
        type tail = AT(const type, from + n - sizeof(type)); \
        AT(type, to) = head;                             \
        AT(type, to + n - sizeof(type)) = tail;          \
    } while (0)

static inline void move_64(char *to, const char *from)
{
    pair low = AT(const pair, from), high = AT(const pair, from + 32);
    AT(pair, to) = low;
    AT(pair, to + 32) = high;
}

/* Moves upwards in steps of 128 bytes, and returns how far it got. */
__attribute__((target("avx"))) static size_t sweep(char *to, const char *from, size_t n)
{
    typedef long wide __attribute__((vector_size(32), aligned(1), may_alias));
    const wide *source = (const wide *)from, *end = source + n / 128 * 4;
    for (wide *target = (wide *)to; source != end; source += 4, target += 4) {
        const wide a = source[0], b = source[1], c = source[2], d = source[3];
        target[0] = a, target[1] = b, target[2] = c, target[3] = d;
    }
    return n / 128 * 128;
}

/* In an enclave XCR0 is the signed XFRM. */
static int has_avx(void)
{
    uint32_t xcr0;
    __asm__ volatile("xgetbv" : "=a"(xcr0) : "c"(0) : "edx");
    return xcr0 & 4;
}

/* The ends are read first and written last, so the loops can store to aligned
 * addresses and ignore what is left over. */
__attribute__((noinline)) static void move_long(char *to, const char *from, size_t n)
{
    char head[64], tail[64];
    move_64(head, from);
    move_64(tail, from + n - 64);
    if ((uintptr_t)to - (uintptr_t)from >= n) {
        size_t at = 64 - (uintptr_t)to % 64;
        if (n >= 512 && has_avx())
            at += sweep(to + at, from + at, n - at);
        for (; at + 64 < n; at += 64)
            move_64(to + at, from + at);
    } else {
        for (size_t end = n - (uintptr_t)(to + n) % 64; end > 64; end -= 64)
            move_64(to + end - 64, from + end - 64);
    }
    move_64(to, head);
    move_64(to + n - 64, tail);
}

void *memmove(void *destination, const void *source, size_t n)
{
    char *to = destination;
    const char *from = source;
    if (n <= 16) {
        if (n >= 8) {
            MOVE_ENDS(word64);
        } else if (n >= 4) {
            MOVE_ENDS(word32);
        } else if (n) {
            char middle = from[n / 2];
            MOVE_ENDS(char);
            to[n / 2] = middle;
        }
    } else if (n <= 32) {
        MOVE_ENDS(vector);
    } else if (n <= 64) {
        MOVE_ENDS(pair);
    } else {
        move_long(to, from, n);
    }
    return destination;
}

void *memset(void *destination, int value, size_t n)
{
    char *to = destination;
    if (n >= 16) {
        vector fill = (vector){0} + (char)value;
        size_t at = 16 - (uintptr_t)to % 16;
        AT(vector, to) = fill;
        for (; at + 64 <= n; at += 64)
            AT(pair, to + at) = AT(pair, to + at + 32) = (pair){fill, fill};
        for (; at + 16 < n; at += 16)
            AT(vector, to + at) = fill;
        AT(vector, to + n - 16) = fill;
    } else if (n >= 8) {
        AT(word64, to) = AT(word64, to + n - 8) = 0x0101010101010101u * (uint8_t)value;
    } else if (n >= 4) {
        AT(word32, to) = AT(word32, to + n - 4) = 0x01010101u * (uint8_t)value;
    } else if (n) {
        to[0] = to[n / 2] = to[n - 1] = (char)value;
    }
    return destination;
}

int memcmp(const void *left, const void *right, size_t n)
{
    const unsigned char *a = left, *b = right;
    for (; n >= 16; a += 16, b += 16, n -= 16) {
        vector same = (vector)(AT(const vector, a) == AT(const vector, b));
        unsigned different = __builtin_ia32_pmovmskb128(same) ^ 0xffff;
        if (different)
            return a[__builtin_ctz(different)] - b[__builtin_ctz(different)];
    }
    for (; n >= 4 && AT(const word32, a) == AT(const word32, b); n -= 4)
        a += 4, b += 4;
    for (; n; a++, b++, n--)
        if (*a != *b)
            return *a - *b;
    return 0;
}

void *memcpy(void *, const void *, size_t) __attribute__((alias("memmove")));
void *memcpy_nochecks(void *, const void *, size_t) __attribute__((alias("memmove")));
void *memcpy_verw(void *, const void *, size_t) __attribute__((alias("memmove")));
void *memmove_verw(void *, const void *, size_t) __attribute__((alias("memmove")));
void *memset_verw(void *, int, size_t) __attribute__((alias("memset")));
int bcmp(const void *, const void *, size_t) __attribute__((alias("memcmp")));
