/* Each thread advances a word of its own in every page, round after round. One update that lands
 * on a page which Linux has taken away makes the word wrong for good. */
#pragma once

#include <stdint.h>

enum { THREADS = 3 };

struct page {
    _Alignas(4096) uint64_t words[THREADS];
};

struct job {
    struct page *pages;
    int page_count;
    volatile int is_over;
    volatile uint64_t rounds[THREADS];
    /* The accesses that found no page, or one that they may not write. */
    volatile uint64_t refusals;
};

static inline uint64_t advance(uint64_t word, int page, int thread)
{
    return word * 6364136223846793005 + 2 * (page * THREADS + thread) + 1;
}
