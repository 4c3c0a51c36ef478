/* The SGX interface has little-endian integers; BearSSL has big-endian ones. */
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline void copy_reversed(void *to, const void *from, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)to)[i] = ((const uint8_t *)from)[size - 1 - i];
}

/* The size of a little-endian integer without its leading zeros. For public values only. */
static inline size_t significant_size(const uint8_t *integer, size_t size)
{
    while (size && !integer[size - 1])
        size--;
    return size;
}
