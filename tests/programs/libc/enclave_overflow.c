/* Both buffers hold 32 bytes. */
#include "libc_t.h"
#include <stdlib.h>
#include <string.h>

void fill_heap_block(size_t length)
{
    char *volatile block = malloc(32);
    memset_s(block, length, 'x', length);
    free(block);
}

void fill_stack_buffer(size_t length)
{
    char buffer[32];
    memset_s(buffer, length, 'x', length);
}
