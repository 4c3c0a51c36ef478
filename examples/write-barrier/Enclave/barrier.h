/* Finds out which pages of a region were written, with no help from the code that writes. */
#ifndef BARRIER_H
#define BARRIER_H

#include "Enclave_t.h"
#include "motte_privileged.h"

#define TRACKED_PAGES 512

typedef uint64_t page_set_t[TRACKED_PAGES / 64];

/* Starts to watch TRACKED_PAGES pages, all of which now count as unwritten. */
sgx_status_t barrier_arm(enum barrier kind, void *region);

/* Stops watching, and gives the pages that were written and the faults that it took. */
sgx_status_t barrier_disarm(page_set_t written, uint64_t *faults);

#endif
