/* A lock that never leaves the enclave. Hold it briefly. */
#ifndef _SGX_SPINLOCK_H_
#define _SGX_SPINLOCK_H_

#include "sgx_defs.h"
#include <stdint.h>

typedef volatile uint32_t sgx_spinlock_t;

#define SGX_SPINLOCK_INITIALIZER 0

#ifdef __cplusplus
extern "C" {
#endif

/* Both return 0. */
uint32_t SGXAPI sgx_spin_lock(sgx_spinlock_t *lock);
uint32_t SGXAPI sgx_spin_unlock(sgx_spinlock_t *lock);

#ifdef __cplusplus
}
#endif

#endif
