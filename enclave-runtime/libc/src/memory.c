/* Block operations with SSE2, and AVX for long moves. musl's use REP MOVS, which starts slowly on
 * every processor, and compare byte by byte; ECALLs mostly move small blocks. */
#include <stdint.h>
#include <string.h>

typedef char vector __attribute__((vector_size(16), aligned(1), may_alias));
typedef char wide_vector __attribute__((vector_size(32), aligned(1), may_alias));
typedef uint64_t word64 __attribute__((aligned(1), may_alias));
typedef uint32_t word32 __attribute__((aligned(1), may_alias));
typedef struct {
    vector a, b;
} __attribute__((may_alias)) pair;

#define AT(type, address) (*(type *)(address))

/* Moves up to two `type`s as a head and a tail, which may overlap. */
#define MOVE_ENDS(type)                                      \
    do {                                                     \
        type head = AT(const type, from);                    \
        type tail = AT(const type, from + n - sizeof(type)); \
        AT(type, to) = head;                                 \
        AT(type, to + n - sizeof(type)) = tail;              \
    } while (0)

/* Four `type`s in a row, in variables whose names start with `name`. */
#define LOAD_FOUR(type, name, address)                                                  \
    const type name##0 = ((const type *)(address))[0], name##1 = ((const type *)(address))[1], \
               name##2 = ((const type *)(address))[2], name##3 = ((const type *)(address))[3]
#define STORE_FOUR(type, name, address)                                  \
    ((type *)(address))[0] = name##0, ((type *)(address))[1] = name##1, \
    ((type *)(address))[2] = name##2, ((type *)(address))[3] = name##3

/* Moves more than four `type`s. The ends are read first and written last, so the loops can store
 * to aligned addresses and ignore what is left over. */
#define DEFINE_LONG_MOVE(name, type)                                                   \
    __attribute__((noinline)) static void *name(char *to, const char *from, size_t n)  \
    {                                                                                  \
        const size_t one = sizeof(type), four = 4 * one;                               \
        if ((uintptr_t)to - (uintptr_t)from >= n) {                                    \
            const type head = AT(const type, from);                                    \
            LOAD_FOUR(type, tail, from + n - four);                                    \
            for (size_t at = one - (uintptr_t)to % one; at < n - four; at += four) {   \
                LOAD_FOUR(type, step, from + at);                                      \
                STORE_FOUR(type, step, to + at);                                       \
            }                                                                          \
            STORE_FOUR(type, tail, to + n - four);                                     \
            AT(type, to) = head;                                                       \
        } else {                                                                       \
            const type tail = AT(const type, from + n - one);                          \
            LOAD_FOUR(type, head, from);                                               \
            for (size_t at = n - (uintptr_t)(to + n) % one; at > four; at -= four) {   \
                LOAD_FOUR(type, step, from + at - four);                               \
                STORE_FOUR(type, step, to + at - four);                                \
            }                                                                          \
            STORE_FOUR(type, head, to);                                                \
            AT(type, to + n - one) = tail;                                             \
        }                                                                              \
        return to;                                                                     \
    }

DEFINE_LONG_MOVE(move_with_sse, vector)
__attribute__((target("avx"))) DEFINE_LONG_MOVE(move_with_avx, wide_vector)

/* In an enclave XCR0 is the signed XFRM. Reading it is too slow for short moves. */
static int has_avx(void)
{
    uint32_t xcr0, high;
    __asm__ volatile("xgetbv" : "=a"(xcr0), "=d"(high) : "c"(0));
    return xcr0 & 4;
}

void *memmove(void *destination, const void *source, size_t n)
{
    char *to = destination;
    const char *from = source;
    if (n > 64) {
        if (n > 128)
            return n >= 512 && has_avx() ? move_with_avx(to, from, n) : move_with_sse(to, from, n);
        LOAD_FOUR(vector, head, from);
        LOAD_FOUR(vector, tail, from + n - 64);
        STORE_FOUR(vector, head, to);
        STORE_FOUR(vector, tail, to + n - 64);
    } else if (n > 32) {
        MOVE_ENDS(pair);
    } else if (n >= 16) {
        MOVE_ENDS(vector);
    } else if (n >= 8) {
        MOVE_ENDS(word64);
    } else if (n >= 4) {
        MOVE_ENDS(word32);
    } else if (n) {
        char middle = from[n / 2];
        MOVE_ENDS(char);
        to[n / 2] = middle;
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

/* A bit for each of 16 bytes, whose lowest is that of the first difference; 0 if there is none. */
static inline unsigned mismatch(const unsigned char *a, const unsigned char *b)
{
    return __builtin_ia32_pmovmskb128((vector)(AT(const vector, a) == AT(const vector, b))) - 0xffff;
}

/* The order of two bytes that were seen to differ. Never 0, though the host may have made them equal since. */
static inline int order(const unsigned char *a, const unsigned char *b)
{
    const int difference = *(const volatile unsigned char *)a - *(const volatile unsigned char *)b;
    return difference ? difference : 1;
}

/* Compares up to two `type`s as a head and a tail, which may overlap. */
#define COMPARE_ENDS(type)                                               \
    do {                                                                 \
        size_t at = 0;                                                   \
        uint64_t bits = AT(const type, a) ^ AT(const type, b);           \
        if (!bits) {                                                     \
            at = n - sizeof(type);                                       \
            if (!(bits = AT(const type, a + at) ^ AT(const type, b + at))) \
                return 0;                                                \
        }                                                                \
        at += (unsigned)__builtin_ctzll(bits) / 8;                       \
        return order(a + at, b + at);                                    \
    } while (0)

int memcmp(const void *left, const void *right, size_t n)
{
    const unsigned char *a = left, *b = right;
    if (n >= 16) {
        size_t at = 0;
        unsigned bits;
        while (!(bits = mismatch(a + at, b + at))) {
            if ((at += 16) >= n - 16) {
                at = n - 16;
                if (!(bits = mismatch(a + at, b + at)))
                    return 0;
                break;
            }
        }
        at += (unsigned)__builtin_ctz(bits);
        return order(a + at, b + at);
    }
    if (n >= 8)
        COMPARE_ENDS(word64);
    if (n >= 4)
        COMPARE_ENDS(word32);
    for (; n; a++, b++, n--)
        if (*a != *b)
            return order(a, b);
    return 0;
}

void *memcpy(void *, const void *, size_t) __attribute__((alias("memmove")));
void *memcpy_nochecks(void *, const void *, size_t) __attribute__((alias("memmove")));
void *memcpy_verw(void *, const void *, size_t) __attribute__((alias("memmove")));
void *memmove_verw(void *, const void *, size_t) __attribute__((alias("memmove")));
void *memset_verw(void *, int, size_t) __attribute__((alias("memset")));
int bcmp(const void *, const void *, size_t) __attribute__((alias("memcmp")));
