#include <stdint.h>

/* Its result depends on general and vector registers staying intact throughout. */
static inline uint64_t churn(uint64_t state, uint64_t rounds)
{
    double sum = 0;

    while (rounds--) {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        sum += state & 0xff;
    }
    return state ^ (uint64_t)sum;
}
