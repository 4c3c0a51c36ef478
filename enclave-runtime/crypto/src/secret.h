/* Handling of secret bytes, shared by the trusted libraries. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "sgx_error.h"

static inline void wipe(void *secret, size_t size)
{
    memset(secret, 0, size);
    __asm__ volatile("" : : "r"(secret) : "memory"); /* or the store is dead and dropped */
}

#define WIPE(object) wipe(&(object), sizeof(object))

/* Takes the same time wherever the difference lies. */
static inline bool secrets_equal(const void *left, const void *right, size_t size)
{
    const volatile uint8_t *a = left, *b = right;
    uint8_t difference = 0;
    for (size_t i = 0; i < size; i++)
        difference |= a[i] ^ b[i];
    return difference == 0;
}

/* Moves a state from the stack to the heap, as the handle of a streaming interface. */
static inline sgx_status_t open_handle(void **handle, void *state, size_t size)
{
    *handle = malloc(size);
    if (*handle)
        memcpy(*handle, state, size);
    wipe(state, size);
    return *handle ? SGX_SUCCESS : SGX_ERROR_OUT_OF_MEMORY;
}

static inline sgx_status_t close_handle(void *handle, size_t size)
{
    if (!handle)
        return SGX_ERROR_INVALID_PARAMETER;
    wipe(handle, size);
    free(handle);
    return SGX_SUCCESS;
}
