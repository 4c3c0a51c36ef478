/* A computation that keeps a secret in general and vector registers. Both sides compile it. */
#ifndef WORK_H
#define WORK_H

#include <stdint.h>

/* No program holds the secret itself as a constant. */
#define SECRET_HALF 0x243f6a8885a308d3
#define OTHER_HALF 0x13198a2e03707344

struct control {
    /* Set by the computation while the secret is in its registers. */
    volatile uint64_t is_running;
    /* It stops after this many rounds. The host may lower it at any time. */
    volatile uint64_t limit;
    volatile uint64_t rounds;
};

typedef uint64_t integers __attribute__((vector_size(32)));
typedef double reals __attribute__((vector_size(32)));

static inline uint64_t secret(void)
{
    const volatile uint64_t half = SECRET_HALF;
    return half ^ OTHER_HALF;
}

__attribute__((target("avx2"))) static inline uint64_t work(struct control *control)
{
    register uint64_t general __asm__("r12") = secret();
    register integers vector __asm__("xmm15") = {general, general, general, general};
    uint64_t hash = 1, round = 0;
    integers lanes = {1, 2, 3, 4};
    reals sums = {0.1, 0.2, 0.3, 0.4};
    long double extended = 1;
    for (; round < control->limit; round++) {
        __asm__ volatile("" : "+r"(general), "+x"(vector) : : "memory");
        control->is_running = 1;
        control->rounds = round;
        for (int step = 0; step < 64; step++) {
            hash = (hash ^ general ^ hash >> 29) * 0x9e3779b97f4a7c15 + round;
            lanes = ((lanes << 7 | lanes >> 57) ^ vector) + hash;
            sums = sums * 0.999 + (double)(hash & 0xff);
        }
        extended += sums[round % 4] / 3;
    }
    control->is_running = 0;
    control->rounds = round;
    lanes += (integers)sums;
    return hash + lanes[0] + 3 * lanes[1] + 5 * lanes[2] + 7 * lanes[3] + (uint64_t)(extended * 1024);
}

/* Leaves the secret in every register that a function need not restore. */
static inline void scatter(void)
{
    uint64_t value = secret();
    __asm__ volatile("vmovq %0, %%xmm0; vpbroadcastq %%xmm0, %%ymm0\n"
                     ".irp n, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
                     "vmovdqa %%ymm0, %%ymm\\n\n"
                     ".endr\n"
                     "movq %0, %%mm3; emms\n"
                     ".irp n, 8, 9, 10, 11; mov %0, %%r\\n; .endr"
                     :
                     : "a"(value)
                     : "r8", "r9", "r10", "r11", "memory");
}

#endif
