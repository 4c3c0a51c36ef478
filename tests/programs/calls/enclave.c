#include <motte_runtime.h>
#include <sgx_trts.h>
#include <stdlib.h>
#include <string.h>

#include "calls_t.h"
#include "events.h"
#include "require.h"

static int constructions, count;
/* Holds an address, so it is right only after relocation. */
static int *volatile counter = &count;

__attribute__((constructor)) static void construct(void)
{
    constructions++;
    note(CONSTRUCTED);
}

__attribute__((destructor)) static void destruct(void)
{
    note(DESTRUCTED);
}

void empty(void) {}

int add(int a, int b)
{
    return a + b;
}

int constructed(void)
{
    return constructions;
}

int next_count(void)
{
    return ++*counter;
}

void reverse(uint8_t *bytes, size_t size)
{
    for (size_t low = 0, high = size - 1; low < high; low++, high--) {
        const uint8_t byte = bytes[low];
        bytes[low] = bytes[high];
        bytes[high] = byte;
    }
}

int echo_outside(size_t size)
{
    uint8_t *bytes = malloc(size);
    REQUIRE(bytes);
    memset(bytes, 0x5a, size);
    REQUIRE(invert(bytes, size) == SGX_SUCCESS);
    REQUIRE(bytes[0] == 0xa5 && memcmp(bytes, bytes + 1, size - 1) == 0);
    free(bytes);
    return 0;
}

int descend(int depth)
{
    int below = 0;
    if (depth > 0 && call_back(&below, depth - 1, depth % 2 ? "even" : "odd") != SGX_SUCCESS)
        return -1000;
    return below + depth;
}

int private_double(int value)
{
    return 2 * value;
}

int try_nested(int allowed)
{
    int result = -1;
    (allowed ? with_permission : without_permission)(&result);
    return result;
}

void *get_heap_base(void);
size_t get_enclave_size(void);

int check_services(void)
{
    const motte_range_t range = motte_enclave_range(), stack = motte_stack_range();
    const char *start = range.base, *end = start + range.size;
    REQUIRE(get_heap_base() == motte_heap_range().base && get_enclave_size() == range.size);
    REQUIRE(sgx_is_within_enclave(start, range.size) && !sgx_is_outside_enclave(start, 0));
    REQUIRE(sgx_is_outside_enclave(start - 8, 8) && sgx_is_outside_enclave(end, 8));
    REQUIRE(!sgx_is_within_enclave(end, 0) && sgx_is_outside_enclave(NULL, 0));
    /* Across either edge, over the whole enclave, and around the end of the address space. */
    REQUIRE(!sgx_is_within_enclave(start - 1, 2) && !sgx_is_outside_enclave(start - 1, 2));
    REQUIRE(!sgx_is_within_enclave(end - 1, 2) && !sgx_is_outside_enclave(end - 1, 2));
    REQUIRE(!sgx_is_outside_enclave(start - 1, range.size + 2));
    REQUIRE(!sgx_is_outside_enclave(end, SIZE_MAX) && !sgx_is_within_enclave(start + 8, SIZE_MAX));

    uint8_t random[2][19] = {{0}};
    REQUIRE((size_t)((char *)random - (char *)stack.base) < stack.size);
    REQUIRE(sgx_read_rand(random[0], 18) == SGX_SUCCESS && sgx_read_rand(random[1], 18) == SGX_SUCCESS);
    REQUIRE(memcmp(random[0], random[1], 18) != 0 && random[0][18] == 0 && random[1][18] == 0);
    REQUIRE(sgx_read_rand(NULL, 1) == SGX_ERROR_INVALID_PARAMETER);
    REQUIRE(sgx_read_rand(random[0], 0) == SGX_ERROR_INVALID_PARAMETER);

    uint64_t canary;
    __asm__("mov %%fs:0x28, %0" : "=r"(canary));
    REQUIRE(canary != 0 && !sgx_is_enclave_crashed());
    return 0;
}

static uint32_t controls(void)
{
    uint16_t x87;
    __asm__ volatile("fnstcw %0" : "=m"(x87));
    return (uint32_t)x87 << 16 | __builtin_ia32_stmxcsr();
}

uint32_t float_controls(void)
{
    const uint32_t at_entry = controls();
    __builtin_ia32_ldmxcsr(0x3f80);
    const uint32_t chosen = controls();
    change_float_controls();
    return controls() == chosen ? at_entry : 0;
}

void relay(int hops)
{
    ++*counter;
    if (hops > 0)
        pass_on(hops - 1);
}
