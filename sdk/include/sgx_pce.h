/* Types that DCAP's headers share. Motte has no provisioning certification enclave. */
#ifndef _SGX_PCE_H_
#define _SGX_PCE_H_

#include "sgx_key.h"
#include "sgx_report.h"

typedef enum _sgx_ql_request_policy {
    SGX_QL_PERSISTENT,
    SGX_QL_EPHEMERAL,
    SGX_QL_EPHEMERAL_QVE_MULTI_THREAD,
    SGX_QL_PERSISTENT_QVE_MULTI_THREAD,
    SGX_QL_DEFAULT = SGX_QL_PERSISTENT
} sgx_ql_request_policy_t;

typedef struct _sgx_pce_info_t {
    sgx_isv_svn_t pce_isv_svn;
    uint16_t pce_id;
} sgx_pce_info_t;

#endif
