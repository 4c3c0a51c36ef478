#include <errno.h>
#include <sgx_mm.h>
#include <string.h>

#include "enclave_check.h"
#include "growth_t.h"
#include "rights.h"

enum { PAGE = 4096, FIXED_NOW = SGX_EMA_FIXED | SGX_EMA_COMMIT_NOW };

static char *allocate(void *address, size_t size, int flags)
{
    void *start;
    CHECK(sgx_mm_alloc(address, size, flags, NULL, NULL, &start) == 0);
    return start;
}

static int error_of(void *address, size_t size, int flags)
{
    void *start = &start;
    const int error = sgx_mm_alloc(address, size, flags, NULL, NULL, &start);
    CHECK(!error == !!start);
    return error;
}

void touch_user_memory(size_t size, int flags, size_t offset)
{
    char *start = allocate(NULL, size, flags);
    CHECK(start[offset]++ == 0);
}

static uint8_t code[PAGE] __attribute__((aligned(PAGE))) = RIGHTS_PROBE;

static int load_code(const sgx_pfinfo *fault, void *calls)
{
    if (fault->pfec.rw)
        return SGX_MM_EXCEPTION_CONTINUE_SEARCH;
    ++*(int *)calls;
    void *page = (void *)(fault->maddr & -PAGE);
    CHECK(sgx_mm_commit_data(page, PAGE, code, SGX_EMA_PROT_READ_EXEC) == 0);
    return SGX_MM_EXCEPTION_CONTINUE_EXECUTION;
}

/* Leaves no page behind. */
void test_user_memory(void)
{
    catch_refusals();
    char *pages = allocate(NULL, 8 * PAGE, SGX_EMA_RESERVE | SGX_EMA_ALIGNMENT_16MB);
    CHECK((uintptr_t)pages % (16 << 20) == 0 && rights_of(pages) == 0);
    CHECK(sgx_mm_commit(pages, PAGE) == EINVAL);
    CHECK(allocate(pages + PAGE, 3 * PAGE, FIXED_NOW) == pages + PAGE);
    CHECK(error_of(pages, 2 * PAGE, FIXED_NOW) == EEXIST);
    CHECK(error_of(code, PAGE, FIXED_NOW) == EACCES);
    CHECK(error_of(NULL, 1UL << 40, SGX_EMA_RESERVE) == ENOMEM);
    CHECK(error_of(NULL, PAGE, 0) == EINVAL);
    CHECK(error_of(NULL, PAGE, SGX_EMA_RESERVE | SGX_EMA_ALIGNED(63)) == ENOMEM);
    char *elsewhere = allocate(pages + PAGE, PAGE, SGX_EMA_COMMIT_NOW);
    CHECK(elsewhere != pages + PAGE && sgx_mm_dealloc(elsewhere, PAGE) == 0);

    memset(pages + PAGE, 1, 3 * PAGE);
    char *middle = pages + 2 * PAGE;
    CHECK(sgx_mm_commit(pages + PAGE, 3 * PAGE) == 0 && middle[0] == 1);
    CHECK(sgx_mm_commit_data(middle, PAGE, code, SGX_EMA_PROT_READ) == EACCES);
    CHECK(sgx_mm_modify_permissions(middle, PAGE, SGX_EMA_PROT_WRITE) == EINVAL);
    CHECK(sgx_mm_modify_permissions(middle, PAGE, SGX_EMA_PROT_READ) == 0);
    CHECK(rights_of(middle) == 1);
    CHECK(sgx_mm_uncommit(middle, PAGE) == 0 && middle[0] == 0 && rights_of(middle) == 1);
    CHECK(sgx_mm_dealloc(middle, PAGE) == 0 && rights_of(middle) == 0);
    CHECK(middle[-1] == 1 && middle[PAGE] == 1 && sgx_mm_dealloc(pages, 8 * PAGE) == EINVAL);

    int calls = 0;
    const int lazily = SGX_EMA_FIXED | SGX_EMA_COMMIT_ON_DEMAND;
    CHECK(sgx_mm_alloc(middle, PAGE, lazily, load_code, &calls, NULL) == 0);
    CHECK(rights_of(middle) == SGX_EMA_PROT_READ_EXEC && calls == 1);
    CHECK(sgx_mm_dealloc(pages, 8 * PAGE) == 0 && rights_of(pages + PAGE) == 0);
}
