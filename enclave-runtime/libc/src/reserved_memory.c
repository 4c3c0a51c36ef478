/* A first-fit allocator of the reserved region's pages. */
#include <errno.h>
#include <motte_runtime.h>
#include <sgx_rsrv_mem_mngr.h>
#include <sgx_spinlock.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { PAGE = 4096 };
#define NOWHERE SIZE_MAX

static uint8_t *taken; /* a bit for each page */
static sgx_spinlock_t lock;

static bool is_taken(size_t offset)
{
    return taken && taken[offset / PAGE / 8] >> offset / PAGE % 8 & 1;
}

static void mark(size_t offset, size_t length, bool value)
{
    for (size_t page = offset / PAGE; page < (offset + length) / PAGE; page++)
        taken[page / 8] = (taken[page / 8] & ~(1 << page % 8)) | value << page % 8;
}

/* The offset of a range of whole pages inside the region, or NOWHERE. */
static size_t locate(const void *address, size_t length)
{
    size_t offset = (uintptr_t)address - (uintptr_t)motte_reserved_range().base;
    size_t size = motte_reserved_range().size;
    bool inside = length && length <= size && offset <= size - length;
    return inside && (offset | length) % PAGE == 0 ? offset : NOWHERE;
}

static size_t find_free(size_t from, size_t to, size_t length)
{
    for (size_t at = from; at < to; at += PAGE) {
        if (is_taken(at))
            from = at + PAGE;
        else if (at + PAGE - from == length)
            return from;
    }
    return NOWHERE;
}

static void *fail(int error)
{
    errno = error;
    return NULL;
}

void *sgx_alloc_rsrv_mem_ex(void *desired, size_t length)
{
    char *base = motte_reserved_range().base;
    size_t size = motte_reserved_range().size;
    if (size == 0)
        return fail(EPERM);
    size_t from = locate(desired ? desired : base, length);
    if (from == NOWHERE)
        return fail(EINVAL);

    sgx_spin_lock(&lock);
    if (!taken)
        taken = calloc(size / PAGE / 8 + 1, 1);
    size_t offset = taken ? find_free(from, desired ? from + length : size, length) : NOWHERE;
    if (offset != NOWHERE) {
        mark(offset, length, true);
        if (offset + length > g_peak_rsrv_mem_committed)
            g_peak_rsrv_mem_committed = offset + length;
    }
    int error = taken && desired ? EINVAL : ENOMEM;
    sgx_spin_unlock(&lock);
    /* The region is not measured, so the host chose its first content. */
    return offset == NOWHERE ? fail(error) : memset(base + offset, 0, length);
}

void *sgx_alloc_rsrv_mem(size_t length)
{
    return sgx_alloc_rsrv_mem_ex(NULL, length);
}

int sgx_free_rsrv_mem(void *address, size_t length)
{
    size_t offset = locate(address, length);
    sgx_spin_lock(&lock);
    bool allocated = offset != NOWHERE && is_taken(offset);
    if (allocated)
        mark(offset, length, false);
    else
        errno = EINVAL;
    sgx_spin_unlock(&lock);
    return allocated ? 0 : -1;
}

/* Intel's library on SGX1 checks no more than this, and callers rely on it. */
sgx_status_t sgx_tprotect_rsrv_mem(void *address, size_t length, int rights)
{
    (void)length;
    size_t offset = locate((void *)((uintptr_t)address / PAGE * PAGE), PAGE);
    sgx_spin_lock(&lock);
    bool allocated = offset != NOWHERE && is_taken(offset);
    sgx_spin_unlock(&lock);
    bool granted = !(rights & SGX_PROT_EXEC) || motte_reserved_is_executable();
    return allocated && granted ? SGX_SUCCESS : SGX_ERROR_INVALID_PARAMETER;
}

sgx_status_t sgx_get_rsrv_mem_info(void **start, size_t *size)
{
    if (!start && !size)
        return SGX_ERROR_INVALID_PARAMETER;
    if (start)
        *start = motte_reserved_range().size ? motte_reserved_range().base : NULL;
    if (size)
        *size = motte_reserved_range().size;
    return SGX_SUCCESS;
}
