/* How the switchless libraries attach to the runtimes. Not for applications. */
#ifndef MOTTE_SWITCHLESS_H
#define MOTTE_SWITCHLESS_H

#include "sgx_eid.h"
#include "sgx_error.h"

/* With this index, sgx_ecall runs motte_switchless_entry(ms) as a root ECALL. */
#define MOTTE_ECALL_SWITCHLESS (-32)

typedef struct {
    /* At the end of sgx_create_enclave_ex. A failure destroys the enclave and is returned. */
    sgx_status_t (*create)(sgx_enclave_id_t eid, const void *config, void **state);

    /*
     * Before each ECALL whose index is not negative, with no lock held. Returns 1 and sets
     * `status` if a worker ran the call, and 0 if the runtime is to enter the enclave.
     * `switchless` is 1 for sgx_ecall_switchless.
     */
    int (*ecall)(void *state, int switchless, int index, const void *ocall_table, void *ms,
                 sgx_status_t *status);

    /* At the start of sgx_destroy_enclave, while ECALLs still work: ends the workers. */
    void (*stop)(void *state);

    /* Once no `ecall` hook is running or can start. */
    void (*destroy)(void *state);
} motte_switchless_hooks_t;

#ifdef __cplusplus
extern "C" {
#endif

/*
 * In libsgx_urts; libsgx_uswitchless calls it before main. The hooks apply to enclaves created
 * with SGX_CREATE_ENCLAVE_EX_SWITCHLESS, which fails with SGX_ERROR_UNEXPECTED without them.
 */
void motte_set_switchless_hooks(const motte_switchless_hooks_t *hooks);

/* In libsgx_uswitchless. The bridge of a switchless OCALL calls it, in case the workers sleep. */
void motte_switchless_wake(void);

/* In libsgx_tswitchless. Without that library the ECALL gives SGX_ERROR_INVALID_FUNCTION. */
sgx_status_t motte_switchless_entry(void *ms);

#ifdef __cplusplus
}
#endif

#endif
