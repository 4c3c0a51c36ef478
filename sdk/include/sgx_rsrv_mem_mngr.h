/* Pages from the region that ReservedMemMaxSize sets aside, for example for generated code. */
#ifndef _SGX_RSRV_MEM_MNGR_H_
#define _SGX_RSRV_MEM_MNGR_H_

#include "sgx_error.h"
#include <stddef.h>
#include <stdint.h>

#define SGX_PROT_NONE 0x0
#define SGX_PROT_READ 0x1
#define SGX_PROT_WRITE 0x2
#define SGX_PROT_EXEC 0x4

#ifdef __cplusplus
extern "C" {
#endif

/* Either pointer may be NULL, but not both. */
sgx_status_t sgx_get_rsrv_mem_info(void **start_addr, size_t *max_size);

/* Addresses and lengths are multiples of 4096. The pages are zeroed, writable and, with
 * ReservedMemExecutable, executable.
 * On failure the result is NULL and errno is EPERM (no region), EINVAL or ENOMEM. */
void *sgx_alloc_rsrv_mem(size_t length);
void *sgx_alloc_rsrv_mem_ex(void *desired_addr, size_t length);

/* Any part of an allocation can be freed. Returns 0, or -1 with errno EINVAL. */
int sgx_free_rsrv_mem(void *addr, size_t length);

/* Sets the rights of every page that the range touches, all of which must be
 * allocated. Writing and executing imply reading. On success the rights bind
 * every thread; SGX_ERROR_UNEXPECTED means that the host has prevented that. */
sgx_status_t sgx_tprotect_rsrv_mem(void *addr, size_t length, int prot);

#ifdef __cplusplus
}
#endif

#endif
