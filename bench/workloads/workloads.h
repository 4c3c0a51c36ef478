/* Work whose object code is linked into both the enclave and its application. */
#ifndef WORKLOADS_H
#define WORKLOADS_H

#include <stdint.h>

/* Each does the same work at every call, and returns a checksum of the results. */
typedef uint64_t workload_t(unsigned rounds);
workload_t ycsb_a, heap_sort, sieve, matrix_product, edit_distance;

static workload_t *const workloads[] = {ycsb_a, heap_sort, sieve, matrix_product, edit_distance};
enum { WORKLOADS = sizeof workloads / sizeof *workloads };

/* Knuth's MMIX generator. */
static inline uint32_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005 + 1442695040888963407;
    return *state >> 32;
}

#endif
