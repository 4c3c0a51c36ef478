/* Mistakes that crash the enclave. The two buffers that are filled hold 32 bytes. */
#include "libc_t.h"
#include <stdlib.h>
#include <string.h>

void fill_heap_block(size_t length)
{
    char *volatile block = malloc(32);
    memset_s(block, length, 'x', length);
    free(block);
}

void use_freed_block(size_t size, int is_resized)
{
    void (*volatile release)(void *) = free;
    char *volatile block = malloc(size);
    release(block);
    if (is_resized)
        block = realloc(block, size / 2);
    else
        release(block);
}

void fill_stack_buffer(size_t length)
{
    char buffer[32];
    memset_s(buffer, length, 'x', length);
}
