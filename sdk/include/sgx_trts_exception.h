/* Handling CPU exceptions inside an enclave (libsgx_trts). */
#ifndef _SGX_TRTS_EXCEPTION_H_
#define _SGX_TRTS_EXCEPTION_H_

#include <stddef.h>
#include <stdint.h>

#include "sgx_defs.h"

/* What a handler returns: try the next handler, or resume at cpu_context. */
#define EXCEPTION_CONTINUE_SEARCH 0
#define EXCEPTION_CONTINUE_EXECUTION (-1)

typedef enum _sgx_exception_vector_t {
    SGX_EXCEPTION_VECTOR_DE = 0,
    SGX_EXCEPTION_VECTOR_DB = 1,
    SGX_EXCEPTION_VECTOR_BP = 3,
    SGX_EXCEPTION_VECTOR_BR = 5,
    SGX_EXCEPTION_VECTOR_UD = 6,
    SGX_EXCEPTION_VECTOR_GP = 13,
    SGX_EXCEPTION_VECTOR_PF = 14,
    SGX_EXCEPTION_VECTOR_MF = 16,
    SGX_EXCEPTION_VECTOR_AC = 17,
    SGX_EXCEPTION_VECTOR_XM = 19
} sgx_exception_vector_t;

typedef enum _sgx_exception_type_t {
    SGX_EXCEPTION_HARDWARE = 3,
    SGX_EXCEPTION_SOFTWARE = 6
} sgx_exception_type_t;

/* In the order of the SSA frame. */
typedef struct _cpu_context_t {
    uint64_t rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi;
    uint64_t r8, r9, r10, r11, r12, r13, r14, r15;
    uint64_t rflags, rip;
} sgx_cpu_context_t;

/* Filled in for #PF and #GP when the enclave's MiscSelect has bit 0 set. */
typedef struct _exinfo_t {
    uint64_t faulting_address;
    uint32_t error_code;
    uint32_t reserved;
} sgx_misc_exinfo_t;

typedef struct _exception_info_t {
    sgx_cpu_context_t cpu_context;
    sgx_exception_vector_t exception_vector;
    sgx_exception_type_t exception_type;
    sgx_misc_exinfo_t exinfo;
    uint32_t exception_valid;
    uint32_t do_aex_mitigation;
    uint64_t xsave_size;
    uint64_t reserved[1];
    __extension__ uint8_t xsave_area[0];
} sgx_exception_info_t __attribute__((aligned(64)));

typedef int (*sgx_exception_handler_t)(sgx_exception_info_t *info);

#ifdef __cplusplus
extern "C" {
#endif

/* Adds a handler at the front or the back of the chain. Returns its handle, or NULL. */
void *sgx_register_exception_handler(int is_first_handler,
                                     sgx_exception_handler_t exception_handler);

/* Returns 1 if `handler` was the handle of a registered handler. */
int sgx_unregister_exception_handler(void *handler);

#ifdef __cplusplus
}
#endif

#endif
