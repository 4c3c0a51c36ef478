#include "enclave_check.h"
#include "libc_t.h"
#include <complex.h>
#include <fenv.h>
#include <math.h>
#include <setjmp.h>
#include <sgx_cpuid.h>
#include <stdlib.h>

#define NEAR(value, expected) CHECK(fabsl((value) - (expected)) < 1e-14)

static int ascending(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

static jmp_buf point;

static __attribute__((noinline)) void jump(int value)
{
    longjmp(point, value);
}

void test_arithmetic(void)
{
    volatile double one = 1, zero = 0;
    NEAR(sin(one), 0.8414709848078965);
    NEAR(cos(1e22 * one), 0.5232147853951389);
    NEAR(exp(one), M_E);
    NEAR(pow(2 * one, 0.5), M_SQRT2);
    NEAR(logl(10 * one), M_LN10);
    NEAR(tgamma(5 * one), 24);
    NEAR(creal(cexp(I * M_PI * one)), -1);
    CHECK(isnan(sqrt(-one)) && isinf(one / zero) && fpclassify(1e-310 * one) == FP_SUBNORMAL);

    CHECK(fegetround() == FE_TONEAREST && fesetround(FE_UPWARD) == 0);
    volatile long rounded = lrint(one + 0.25);
    CHECK(fesetround(FE_TONEAREST) == 0 && rounded == 2);

    /* The compiler calls its support library for these. */
    volatile unsigned __int128 big = (unsigned __int128)1 << 100;
    volatile __float128 quad = 3;
    CHECK(big / (big >> 7 | 1) == 127 && (double)big == 0x1p100 && (double)(quad * quad) == 9);
    CHECK(__builtin_popcountl((unsigned long)(big - 1)) == 64);

    int numbers[] = {5, 3, 9, 1, 7}, seven = 7;
    qsort(numbers, 5, sizeof(int), ascending);
    CHECK(numbers[0] == 1 && bsearch(&seven, numbers, 5, sizeof(int), ascending) == numbers + 3);

    volatile int landings = 0;
    switch (setjmp(point)) {
    case 0:
        jump(0);
        break;
    case 1:
        landings++;
        jump(7);
        break;
    case 7:
        landings++;
    }
    CHECK(landings == 2);

    int registers[4] = {0};
    CHECK(sgx_cpuid(registers, 1) == SGX_SUCCESS && registers[3] >> 26 & 1); /* SSE2 */
}
