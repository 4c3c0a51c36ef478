#include <errno.h>
#include <motte_rights.h>
#include <motte_runtime.h>
#include <sgx_rsrv_mem_mngr.h>
#include <stdlib.h>
#include <string.h>

#include "enclave_check.h"
#include "growth_t.h"
#include "rights.h"

enum { PAGE = 4096 };

static struct block {
    struct block *next;
    size_t size;
} *blocks;

static volatile size_t *word(struct block *block, size_t offset)
{
    return (size_t *)((char *)(block + 1) + offset);
}

int allocate_blocks(int count, size_t size)
{
    for (int got = 0; got < count; got++) {
        struct block *block = malloc(sizeof *block + size);
        if (!block) {
            CHECK(errno == ENOMEM);
            return got;
        }
        *block = (struct block){blocks, size};
        blocks = block;
        for (size_t at = 0; at < size; at += PAGE)
            *word(block, at) = (size_t)block + at;
    }
    return count;
}

void free_blocks(void)
{
    for (struct block *block; (block = blocks); free(block)) {
        blocks = block->next;
        for (size_t at = 0; at < block->size; at += PAGE)
            CHECK(*word(block, at) == (size_t)block + at);
    }
}

static char *reserved(size_t offset)
{
    return (char *)motte_reserved_range().base + offset;
}

int reserve(size_t offset, size_t size)
{
    char *pages = sgx_alloc_rsrv_mem_ex(reserved(offset), size);
    if (!pages)
        return errno;
    CHECK(pages[0] == 0 && memcmp(pages, pages + 1, size - 1) == 0);
    memset(pages, 0xcc, size);
    return 0;
}

void unreserve(size_t offset, size_t size)
{
    CHECK(sgx_free_rsrv_mem(reserved(offset), size) == 0);
}

/* On the last page that the loader added, and the first that it did not. */
void test_rights(void)
{
    catch_refusals();
    char *pages = reserved(PAGE);
    for (int round = 0; round < 2; round++) {
        CHECK(reserve(PAGE, 2 * PAGE) == 0);
        memcpy(pages, RIGHTS_PROBE, 4);
        memcpy(pages + PAGE, pages, 4);
        CHECK(rights_of(pages) == 3 && rights_of(pages + PAGE) == 3);
        for (int rights = 7; rights >= 0; rights--) {
            const int expected = rights ? rights | SGX_PROT_READ : 0;
            CHECK(sgx_tprotect_rsrv_mem(pages + PAGE - 1, 2, rights) == SGX_SUCCESS);
            CHECK(rights_of(pages) == expected && rights_of(pages + PAGE) == expected);
        }
        CHECK(motte_change_rights(pages, 2 * PAGE, MOTTE_WRITE) == SGX_SUCCESS);
        CHECK(motte_change_rights(pages + PAGE, PAGE, MOTTE_EXECUTE) == SGX_SUCCESS);
        CHECK(rights_of(pages) == 3 && rights_of(pages + PAGE) == 5);
        CHECK(motte_change_rights(pages + 1, PAGE, 0) == SGX_ERROR_INVALID_PARAMETER);
        CHECK(motte_change_rights(pages, -PAGE, 0) == SGX_ERROR_INVALID_PARAMETER);
        CHECK(motte_change_rights(pages, PAGE, 8) == SGX_ERROR_INVALID_PARAMETER);
        CHECK(sgx_tprotect_rsrv_mem(pages, 3 * PAGE, 1) == SGX_ERROR_INVALID_PARAMETER);
        CHECK(sgx_tprotect_rsrv_mem(pages, -1, 1) == SGX_ERROR_INVALID_PARAMETER);
        CHECK(sgx_tprotect_rsrv_mem(pages, PAGE, 8) == SGX_ERROR_INVALID_PARAMETER);
        unreserve(PAGE, 2 * PAGE);
    }
}

static int is_forbidden, is_given_up;

/* Once forbid_writing has succeeded, not one more write may. */
void write_until_refused(int *has_started)
{
    catch_refusals();
    CHECK(reserve(8 * PAGE, PAGE) == 0);
    for (int was_forbidden = 0; !__atomic_load_n(&is_given_up, __ATOMIC_SEQ_CST);) {
        if (!can_write(reserved(8 * PAGE)))
            return;
        CHECK(!was_forbidden);
        __atomic_store_n(has_started, 1, __ATOMIC_SEQ_CST);
        was_forbidden = __atomic_load_n(&is_forbidden, __ATOMIC_SEQ_CST);
    }
}

int forbid_writing(void)
{
    const sgx_status_t status = sgx_tprotect_rsrv_mem(reserved(8 * PAGE), PAGE, SGX_PROT_READ);
    __atomic_store_n(status == SGX_SUCCESS ? &is_forbidden : &is_given_up, 1, __ATOMIC_SEQ_CST);
    return status;
}
