#include "enclave_check.h"
#include "libc_t.h"
#include <errno.h>
#include <sgx_rsrv_mem_mngr.h>
#include <sgx_trts.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* As in the configuration. */
enum { HEAP = 1 << 20, RESERVED = 16 * 4096, PAGE = 4096 };

static int is_zero(const char *bytes, size_t n)
{
    return bytes && bytes[0] == 0 && !memcmp(bytes, bytes + 1, n - 1);
}

/* Must run first: it plays a host that supplied pages full of junk. */
void test_heap(void)
{
    memset(sbrk(0), 0xa5, HEAP - PAGE);
    char *volatile block = calloc(1000, 100);
    CHECK(is_zero(block, 100000) && sgx_is_within_enclave(block, 100000));
    free(block);

    volatile size_t huge = (size_t)-1 / 2;
    errno = 0;
    CHECK(!(block = malloc(HEAP)) && errno == ENOMEM);
    CHECK(!(block = malloc(huge)) && !(block = calloc(huge, 4)));
    CHECK(sbrk(HEAP) == (void *)-1 && sbrk(-2 * HEAP) == (void *)-1);

    void **chain = NULL;
    size_t total = 0;
    for (void **link; (link = malloc(1008)); chain = link, total += 1008)
        *link = chain;
    CHECK(total > HEAP / 100 * 97);
    while (chain) {
        void **next = *chain;
        free(chain);
        chain = next;
    }
    CHECK((block = malloc(HEAP - 2 * PAGE)) != NULL);
    free(block);

    block = strndup("grown", 5);
    block = realloc(block, 300000);
    CHECK(block && !strcmp(block, "grown") && (size_t)block % 16 == 0);
    free(block);

    void *aligned = NULL;
    CHECK(posix_memalign(&aligned, 24, 1) == EINVAL);
    CHECK(posix_memalign(&aligned, PAGE, 1) == 0 && (size_t)aligned % PAGE == 0);
    free(aligned);
    CHECK((block = aligned_alloc(256, 512)) && (size_t)block % 256 == 0);
    free(block);
}

void test_reserved_memory(void)
{
    void *base;
    size_t size;
    CHECK(sgx_get_rsrv_mem_info(&base, &size) == SGX_SUCCESS && size == RESERVED);
    CHECK(!sgx_alloc_rsrv_mem(100) && errno == EINVAL);
    CHECK(!sgx_alloc_rsrv_mem(RESERVED + PAGE) && errno == EINVAL);

    char *all = sgx_alloc_rsrv_mem(RESERVED);
    CHECK(all == base && !sgx_alloc_rsrv_mem(PAGE) && errno == ENOMEM);
    memset(all, 0xcc, RESERVED);
    char *hole = all + 3 * PAGE;
    CHECK(sgx_free_rsrv_mem(hole, 2 * PAGE) == 0);
    CHECK(sgx_free_rsrv_mem(hole, PAGE) == -1 && errno == EINVAL);
    CHECK(sgx_tprotect_rsrv_mem(hole, PAGE, SGX_PROT_READ) == SGX_ERROR_INVALID_PARAMETER);
    CHECK(!sgx_alloc_rsrv_mem(3 * PAGE) && !sgx_alloc_rsrv_mem_ex(hole + PAGE, 2 * PAGE));
    CHECK(sgx_alloc_rsrv_mem_ex(hole + PAGE, PAGE) == hole + PAGE);
    CHECK(sgx_alloc_rsrv_mem(PAGE) == hole && is_zero(hole, 2 * PAGE));

    memcpy(hole, "\x8d\x04\x37\xc3", 4); /* lea (%rdi,%rsi),%eax; ret */
    CHECK(sgx_tprotect_rsrv_mem(hole, PAGE, SGX_PROT_READ | SGX_PROT_EXEC) == SGX_SUCCESS);
    CHECK(((int (*)(int, int))hole)(40, 2) == 42);
    CHECK(sgx_free_rsrv_mem(all, RESERVED) == 0);
}

void test_without_reserved_memory(void)
{
    CHECK(!sgx_alloc_rsrv_mem(PAGE) && errno == EPERM);
}
