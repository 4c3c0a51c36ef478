/* Aligned memory for structures that hold secrets. In libsgx_tservice.a.
 *
 * On SGX these also keep the named fields away from the start of a cache line, which some
 * integrated graphics could read. Motte's IOMMU tables deny devices the whole page, so the
 * fields are checked for sense and only the alignment is applied. */
#ifndef _SGX_SECURE_ALIGN_API_H_
#define _SGX_SECURE_ALIGN_API_H_

#include <stddef.h>
#include <stdint.h>

typedef struct {
    size_t offset;
    size_t len;
} align_req_t;

#ifdef __cplusplus
extern "C" {
#endif

/* `alignment` is a power of two. NULL and 0 for the fields mean the whole structure. */
void *sgx_aligned_malloc(size_t size, size_t alignment, align_req_t *fields, size_t field_count);
void sgx_aligned_free(void *memory);

/* The same within the caller's buffer. NULL if there is no room. */
void *sgx_get_aligned_ptr(void *buffer, size_t buffer_size, size_t size, size_t alignment,
                          align_req_t *fields, size_t field_count);

#ifdef __cplusplus
}
#endif

#endif
