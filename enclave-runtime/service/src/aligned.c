/* Aligned memory for secrets. The header says why the fields do not move it. */
#include <stdbool.h>
#include <stdlib.h>

#include "sgx_secure_align_api.h"

static bool request_is_valid(size_t size, size_t alignment, const align_req_t *fields, size_t count)
{
    if (!size || !alignment || (alignment & (alignment - 1)) || !fields != !count)
        return false;
    for (size_t i = 0; i < count; i++)
        if (fields[i].offset > size || fields[i].len > size - fields[i].offset)
            return false;
    return true;
}

void *sgx_aligned_malloc(size_t size, size_t alignment, align_req_t *fields, size_t field_count)
{
    void *memory;
    if (!request_is_valid(size, alignment, fields, field_count) ||
        posix_memalign(&memory, alignment < sizeof memory ? sizeof memory : alignment, size))
        return NULL;
    return memory;
}

void sgx_aligned_free(void *memory)
{
    free(memory);
}

void *sgx_get_aligned_ptr(void *buffer, size_t buffer_size, size_t size, size_t alignment,
                          align_req_t *fields, size_t field_count)
{
    if (!buffer || size > buffer_size || !request_is_valid(size, alignment, fields, field_count))
        return NULL;
    size_t padding = -(uintptr_t)buffer & (alignment - 1);
    return padding <= buffer_size - size ? (char *)buffer + padding : NULL;
}
