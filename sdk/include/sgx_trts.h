/* Basic services inside an enclave (libsgx_trts). */
#ifndef _SGX_TRTS_H_
#define _SGX_TRTS_H_

#include <stddef.h>
#include <stdint.h>

#include "sgx_defs.h"
#include "sgx_error.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Whether every byte lies on that side. A range that straddles the edge or wraps is on neither. */
int sgx_is_within_enclave(const void *addr, size_t size);
int sgx_is_outside_enclave(const void *addr, size_t size);

int sgx_is_enclave_crashed(void);

/* Random bytes from the CPU, which the host can neither see nor choose. */
sgx_status_t sgx_read_rand(unsigned char *rand, size_t length_in_bytes);

/* Read and write the protection-key register. They return 0 if the enclave has none. */
int sgx_rdpkru(uint32_t *val);
int sgx_wrpkru(uint32_t val);

#ifdef __cplusplus
}
#endif

#endif
