/* The marshalling buffer: all the host memory that a `buffer` enclave reaches (libsgx_urts). */
#ifndef MOTTE_BUFFER_H
#define MOTTE_BUFFER_H

#include <stddef.h>

#include "sgx_eid.h"

/* A size of 0 means that there is no buffer. An inaccessible page follows every buffer. */
typedef struct {
    void *base;
    size_t size;
} motte_buffer_t;

#ifdef __cplusplus
extern "C" {
#endif

/* The buffer of an enclave. It has none if it uses shared host memory or does not exist. */
motte_buffer_t motte_buffer_of(sgx_enclave_id_t eid);

/*
 * The buffer that holds `address`, if any. The runtime refuses an OCALL from a `buffer` enclave
 * unless its `ms` is NULL or in that enclave's buffer, so this tells a bridge whom it serves.
 */
motte_buffer_t motte_buffer_around(const void *address);

/*
 * Memory that both the application and the enclave can use, as `user_check` pointers need. It is
 * in the buffer if the enclave has one, and on the heap otherwise; aligned to 16 bytes, and not
 * cleared. When the buffer is full, this names <MarshalBufferSize> on stderr and returns NULL.
 * Any thread may call these two functions.
 */
void *motte_buffer_alloc(sgx_enclave_id_t eid, size_t size);
void motte_buffer_free(sgx_enclave_id_t eid, void *block);

#ifdef __cplusplus
}
#endif

#endif
