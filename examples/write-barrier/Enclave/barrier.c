#include "barrier.h"

#include <string.h>

#define REGION_SIZE ((size_t)TRACKED_PAGES * MOTTE_PAGE_SIZE)

static enum barrier armed_kind;
static char *watched;
static page_set_t faulted;
static uint64_t fault_count;

/* Runs straight from the enclave's own IDT: neither the monitor nor Linux hears of the fault. */
static int note_first_write(sgx_exception_info_t *info)
{
    size_t page = (info->exinfo.faulting_address - (uintptr_t)watched) / MOTTE_PAGE_SIZE;

    if (page >= TRACKED_PAGES ||
        motte_protect(watched + page * MOTTE_PAGE_SIZE, MOTTE_PAGE_SIZE, MOTTE_WRITE) != SGX_SUCCESS)
        return EXCEPTION_CONTINUE_SEARCH;
    faulted[page / 64] |= 1ull << page % 64;
    fault_count++;
    return EXCEPTION_CONTINUE_EXECUTION;
}

sgx_status_t barrier_arm(enum barrier kind, void *region)
{
    sgx_status_t status;

    armed_kind = kind;
    watched = region;
    memset(faulted, 0, sizeof faulted);
    fault_count = 0;
    switch (kind) {
    case BARRIER_FAULTS:
        status = motte_set_fault_handler(SGX_EXCEPTION_VECTOR_PF, note_first_write);
        return status != SGX_SUCCESS ? status : motte_protect(region, REGION_SIZE, MOTTE_READ);
    case BARRIER_DIRTY_BITS:
        /* The CPU does the bookkeeping, so a write costs nothing extra. */
        return motte_dirty_pages(region, REGION_SIZE, NULL, 1);
    case BARRIER_NONE:
        return SGX_SUCCESS;
    }
    return SGX_ERROR_INVALID_PARAMETER;
}

sgx_status_t barrier_disarm(page_set_t written, uint64_t *faults)
{
    *faults = fault_count;
    if (armed_kind == BARRIER_DIRTY_BITS)
        return motte_dirty_pages(watched, REGION_SIZE, written, 0);
    memcpy(written, faulted, sizeof faulted);
    if (armed_kind == BARRIER_FAULTS)
        return motte_protect(watched, REGION_SIZE, MOTTE_WRITE);
    return SGX_SUCCESS;
}
