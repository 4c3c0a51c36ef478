/* Where a caller's pointer may lead. */
#pragma once

#include <stdbool.h>

#include "sgx_trts.h"

static inline bool is_inside(const void *pointer, size_t size)
{
    return pointer && sgx_is_within_enclave(pointer, size);
}

#define IS_INSIDE(pointer) is_inside(pointer, sizeof *(pointer))

static inline bool is_on_one_side(const void *pointer, size_t size)
{
    return is_inside(pointer, size) || (pointer && sgx_is_outside_enclave(pointer, size));
}
