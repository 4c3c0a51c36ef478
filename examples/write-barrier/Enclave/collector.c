/*
 * The minor collection of a generational garbage collector. A young object survives if an old one
 * points to it. Only old pages that were written since the last collection can hold such a
 * pointer, and the write barrier says which those are.
 */
#include <stdbool.h>
#include <string.h>

#include "barrier.h"

struct object {
    uint64_t value;
    struct object *child;
};

#define PER_PAGE (MOTTE_PAGE_SIZE / sizeof(struct object))
#define LONG_LIVED (256 * PER_PAGE)
#define NURSERY_SIZE 64
#define COLLECTIONS 100

static _Alignas(MOTTE_PAGE_SIZE) struct object old[TRACKED_PAGES * PER_PAGE];
static struct object nursery[NURSERY_SIZE];
static size_t old_used;

/* There is no major collection, so every promoted object must fit. */
_Static_assert(LONG_LIVED + COLLECTIONS * NURSERY_SIZE <= sizeof old / sizeof *old, "old space");

static bool is_young(const struct object *object)
{
    return (uintptr_t)object - (uintptr_t)nursery < sizeof nursery;
}

/* The application: fills the nursery, with plain stores. Every second object is garbage at once. */
static void mutate(uint64_t *random)
{
    for (struct object *young = nursery; young < nursery + NURSERY_SIZE; young += 2) {
        *random = *random * 6364136223846793005u + 1442695040888963407u;
        struct object *parent = &old[(*random >> 32) % LONG_LIVED];

        young[0] = young[1] = (struct object){.value = *random};
        *parent = (struct object){.value = *random, .child = young};
    }
}

/* Promotes the survivors. Here, only one pointer leads to each, and they hold none themselves. */
static void collect(const page_set_t written, struct outcome *outcome)
{
    outcome->collections++;
    outcome->pages_in_use += (old_used + PER_PAGE - 1) / PER_PAGE;
    for (size_t page = 0; page < TRACKED_PAGES; page++) {
        if (!(written[page / 64] >> page % 64 & 1))
            continue;
        outcome->pages_scanned++;
        for (size_t i = page * PER_PAGE; i < (page + 1) * PER_PAGE; i++) {
            if (is_young(old[i].child)) {
                old[old_used] = *old[i].child;
                old[i].child = &old[old_used++];
            }
        }
    }
    memset(nursery, 0, sizeof nursery);
}

sgx_status_t run_workload(enum barrier barrier, struct outcome *outcome)
{
    uint64_t random = 1;

    if (!outcome)
        return SGX_ERROR_INVALID_PARAMETER;
    memset(old, 0, sizeof old);
    old_used = LONG_LIVED;
    for (int round = 0; round < COLLECTIONS; round++) {
        page_set_t written;
        uint64_t faults;
        sgx_status_t status = barrier_arm(barrier, old);

        if (status != SGX_SUCCESS)
            return status;
        mutate(&random);
        if ((status = barrier_disarm(written, &faults)) != SGX_SUCCESS)
            return status;
        outcome->faults += faults;
        collect(written, outcome);
    }
    for (size_t i = 0; i < LONG_LIVED; i++)
        outcome->objects_lost += old[i].child && old[i].child->value != old[i].value;
    return SGX_SUCCESS;
}
