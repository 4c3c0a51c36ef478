#include <sgx_utils.h>
#include <stdlib.h>

#include "paging_t.h"
#include "parts.h"

/* A little less than a page, so that every page is touched, each at another offset. */
#define STRIDE 509

static uint64_t *parts[PARTS];
static size_t words;

int take_memory(size_t words_each)
{
    words = words_each;
    for (unsigned part = 0; part < PARTS; part++)
        if (!(parts[part] = malloc(words * sizeof(uint64_t))))
            return -1;
    return 0;
}

/* Checks what the last round wrote, and writes anew. Returns how many things were wrong. */
int sweep(unsigned part, uint64_t round)
{
    int wrong = 0;
    for (size_t index = 0; index < words; index += STRIDE) {
        uint64_t *word = &parts[part][index];
        wrong += round > 0 && *word != (uintptr_t)word * round;
        *word = (uintptr_t)word * (round + 1);
    }
    /* A leaf's operands can be evicted too. */
    sgx_report_t report;
    return wrong + (sgx_create_report(NULL, NULL, &report) != SGX_SUCCESS);
}
