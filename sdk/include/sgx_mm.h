/* An enclave's own management of the addresses that UserRegionSize sets aside (libsgx_tstdc).
 *
 * Addresses and lengths are multiples of 4096. Each function returns 0 or an error number: EINVAL
 * for a range that is malformed or not allocated, and ENOMEM if the EPC or the heap is full. */
#ifndef SGX_MM_H_
#define SGX_MM_H_

#include <stddef.h>
#include <stdint.h>

#include "sgx_trts_exception.h"

#define SGX_EMA_ALLOC_FLAGS_SHIFT 0
#define SGX_EMA_ALLOC_FLAGS(n) ((n) << SGX_EMA_ALLOC_FLAGS_SHIFT)
#define SGX_EMA_ALLOC_FLAGS_MASK SGX_EMA_ALLOC_FLAGS(0xFF)
/* One of these three: only the addresses, for a later allocation; pages at once; or pages when
 * they are touched or committed. */
#define SGX_EMA_RESERVE SGX_EMA_ALLOC_FLAGS(0x1)
#define SGX_EMA_COMMIT_NOW SGX_EMA_ALLOC_FLAGS(0x2)
#define SGX_EMA_COMMIT_ON_DEMAND SGX_EMA_ALLOC_FLAGS(0x4)
/* A touch also commits every page above it, or below it. */
#define SGX_EMA_GROWSDOWN SGX_EMA_ALLOC_FLAGS(0x10)
#define SGX_EMA_GROWSUP SGX_EMA_ALLOC_FLAGS(0x20)
/* Without this, the address is a hint. */
#define SGX_EMA_FIXED SGX_EMA_ALLOC_FLAGS(0x40)

#define SGX_EMA_PAGE_TYPE_SHIFT 8
#define SGX_EMA_PAGE_TYPE(n) ((n) << SGX_EMA_PAGE_TYPE_SHIFT)
#define SGX_EMA_PAGE_TYPE_MASK SGX_EMA_PAGE_TYPE(0xFF)
#define SGX_EMA_PAGE_TYPE_TCS SGX_EMA_PAGE_TYPE(0x1)
/* The only type that can be had. */
#define SGX_EMA_PAGE_TYPE_REG SGX_EMA_PAGE_TYPE(0x2)
#define SGX_EMA_PAGE_TYPE_TRIM SGX_EMA_PAGE_TYPE(0x4)
#define SGX_EMA_PAGE_TYPE_SS_FIRST SGX_EMA_PAGE_TYPE(0x5)
#define SGX_EMA_PAGE_TYPE_SS_REST SGX_EMA_PAGE_TYPE(0x6)

/* To 2 to the power of n, from 12. */
#define SGX_EMA_ALIGNMENT_SHIFT 24
#define SGX_EMA_ALIGNED(n) ((unsigned int)(n) << SGX_EMA_ALIGNMENT_SHIFT)
#define SGX_EMA_ALIGNMENT_MASK SGX_EMA_ALIGNED(0xFF)
#define SGX_EMA_ALIGNMENT_64KB SGX_EMA_ALIGNED(16)
#define SGX_EMA_ALIGNMENT_16MB SGX_EMA_ALIGNED(24)
#define SGX_EMA_ALIGNMENT_4GB SGX_EMA_ALIGNED(32)

/* Writing and executing need reading. */
#define SGX_EMA_PROT_NONE 0x0
#define SGX_EMA_PROT_READ 0x1
#define SGX_EMA_PROT_WRITE 0x2
#define SGX_EMA_PROT_EXEC 0x4
#define SGX_EMA_PROT_READ_WRITE (SGX_EMA_PROT_READ | SGX_EMA_PROT_WRITE)
#define SGX_EMA_PROT_READ_EXEC (SGX_EMA_PROT_READ | SGX_EMA_PROT_EXEC)
#define SGX_EMA_PROT_MASK (SGX_EMA_PROT_READ_WRITE | SGX_EMA_PROT_EXEC)

#define SGX_MM_EXCEPTION_CONTINUE_SEARCH EXCEPTION_CONTINUE_SEARCH
#define SGX_MM_EXCEPTION_CONTINUE_EXECUTION EXCEPTION_CONTINUE_EXECUTION

typedef struct _sgx_pfinfo {
    uint64_t maddr;
    union _pfec {
        uint32_t errcd;
        __extension__ struct {
            uint32_t p : 1, rw : 1, : 13, sgx : 1, : 16;
        };
    } pfec;
    uint32_t reserved;
} sgx_pfinfo;

typedef int (*sgx_enclave_fault_handler_t)(const sgx_pfinfo *pfinfo, void *private_data);

#ifdef __cplusplus
extern "C" {
#endif

/* The pages are zeroed, and can be read and written. A `handler` gets the range's page faults,
 * and then commits pages itself. With SGX_EMA_FIXED the error is EEXIST if the range is in use,
 * and EACCES if it lies outside the region. */
int sgx_mm_alloc(void *addr, size_t length, int flags, sgx_enclave_fault_handler_t handler,
                 void *handler_private, void **out_addr);

/* Any part of one allocation, or of several that adjoin, suits the functions below. */
int sgx_mm_dealloc(void *addr, size_t length);

/* Pages that are already committed, or uncommitted, stay so. A page keeps its rights. */
int sgx_mm_commit(void *addr, size_t length);
int sgx_mm_uncommit(void *addr, size_t length);

/* Commits pages as copies of `data`, which is page-aligned and inside the enclave. No thread sees
 * them before that. EACCES if one is committed already. */
int sgx_mm_commit_data(void *addr, size_t length, uint8_t *data, int prot);

/* On success the rights bind every thread; EFAULT means that the host has prevented that. */
int sgx_mm_modify_permissions(void *addr, size_t length, int prot);

/* Always EPERM: the runtime enters only the threads that it has made. See TCSMaxNum. */
int sgx_mm_modify_type(void *addr, size_t length, int type);

#ifdef __cplusplus
}
#endif

#endif
