/* The runtime's entry points for the code that sgx_edger8r generates. */
#ifndef _SGX_EDGER8R_H_
#define _SGX_EDGER8R_H_

#include <stddef.h>

#include "sgx_defs.h"
#include "sgx_eid.h"
#include "sgx_error.h"

#ifdef __cplusplus
#define SGX_EXTERNC extern "C"
#else
#define SGX_EXTERNC
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* In the application: runs ECALL `index` with the marshalling structure `ms`. */
sgx_status_t sgx_ecall(const sgx_enclave_id_t eid, const int index, const void *ocall_table,
                       void *ms);
sgx_status_t sgx_ecall_switchless(const sgx_enclave_id_t eid, const int index,
                                  const void *ocall_table, void *ms);

/* In the enclave: runs OCALL `index`. `ms` must come from sgx_ocalloc. */
sgx_status_t sgx_ocall(const unsigned int index, void *ms);
sgx_status_t sgx_ocall_switchless(const unsigned int index, void *ms);

/* Host memory for one OCALL's parameters. sgx_ocfree releases all of it at once. */
void *sgx_ocalloc(size_t size);
void sgx_ocfree(void);

#ifdef __cplusplus
}
#endif

#endif
