/* Settings for SGX_CREATE_ENCLAVE_EX_SWITCHLESS (libsgx_uswitchless). See docs/switchless.md. */
#ifndef _SGX_USWITCHLESS_H_
#define _SGX_USWITCHLESS_H_

#include "sgx_defs.h"
#include "sgx_eid.h"
#include "sgx_error.h"

#define SL_DEFAULT_FALLBACK_RETRIES 20000
#define SL_DEFAULT_SLEEP_RETRIES 20000
#define SL_DEFUALT_MAX_TASKS_QWORDS 1 /* Spelled as in Intel's header. */
#define SL_MAX_TASKS_MAX_QWORDS 8

typedef enum {
    SGX_USWITCHLESS_WORKER_TYPE_UNTRUSTED, /* Runs OCALLs. */
    SGX_USWITCHLESS_WORKER_TYPE_TRUSTED    /* Runs ECALLs. */
} sgx_uswitchless_worker_type_t;

typedef enum {
    SGX_USWITCHLESS_WORKER_EVENT_START,
    SGX_USWITCHLESS_WORKER_EVENT_IDLE, /* A worker goes to sleep. */
    SGX_USWITCHLESS_WORKER_EVENT_MISS, /* Calls found no worker, and made ordinary transitions. */
    SGX_USWITCHLESS_WORKER_EVENT_EXIT,
    _SGX_USWITCHLESS_WORKER_EVENT_NUM
} sgx_uswitchless_worker_event_t;

/* Totals for all workers of one type. */
typedef struct {
    uint64_t processed;
    uint64_t missed;
} sgx_uswitchless_worker_stats_t;

typedef void (*sgx_uswitchless_worker_callback_t)(sgx_uswitchless_worker_type_t type,
                                                  sgx_uswitchless_worker_event_t event,
                                                  const sgx_uswitchless_worker_stats_t *stats);

/* Zero selects the default for the pool's size and for both numbers of retries. */
typedef struct {
    uint64_t switchless_calls_pool_size_qwords; /* Calls in flight each way, in units of 64. */
    uint64_t num_uworkers;
    uint64_t num_tworkers;            /* Each needs a TCS. */
    uint64_t retries_before_fallback; /* PAUSEs for which a caller waits for a worker. */
    uint64_t retries_before_sleep;    /* PAUSEs for which a worker waits for a call. */
    sgx_uswitchless_worker_callback_t callback_func[_SGX_USWITCHLESS_WORKER_EVENT_NUM];
} sgx_uswitchless_config_t;

#define SGX_USWITCHLESS_CONFIG_INITIALIZER {0, 1, 1, 0, 0, {0}}

#endif
