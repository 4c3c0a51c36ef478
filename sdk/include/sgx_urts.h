/* Creating and destroying enclaves (libsgx_urts). */
#ifndef _SGX_URTS_H_
#define _SGX_URTS_H_

#include <stddef.h>

#include "sgx_attributes.h"
#include "sgx_defs.h"
#include "sgx_eid.h"
#include "sgx_error.h"
#include "sgx_key.h"
#include "sgx_report.h"

/* The usual value of `debug`: 1 in debug and pre-release builds. */
#if defined(NDEBUG) && !defined(EDEBUG)
#define SGX_DEBUG_FLAG 0
#else
#define SGX_DEBUG_FLAG 1
#endif

/* Bit N of `ex_features` turns a feature on, and ex_features_p[N] points to its settings. */
#define MAX_EX_FEATURES_COUNT 32
#define SGX_CREATE_ENCLAVE_EX_PCL_BIT_IDX 0
#define SGX_CREATE_ENCLAVE_EX_SWITCHLESS_BIT_IDX 1
#define SGX_CREATE_ENCLAVE_EX_KSS_BIT_IDX 2U
#define SGX_CREATE_ENCLAVE_EX_PCL (1 << SGX_CREATE_ENCLAVE_EX_PCL_BIT_IDX)
#define SGX_CREATE_ENCLAVE_EX_SWITCHLESS (1 << SGX_CREATE_ENCLAVE_EX_SWITCHLESS_BIT_IDX)
#define SGX_CREATE_ENCLAVE_EX_KSS (1U << SGX_CREATE_ENCLAVE_EX_KSS_BIT_IDX)
#define _SGX_LAST_EX_FEATURE_IDX_ SGX_CREATE_ENCLAVE_EX_KSS_BIT_IDX
#define _SGX_EX_FEATURES_MASK_ ((2U << _SGX_LAST_EX_FEATURE_IDX_) - 1)

typedef struct __attribute__((packed)) _sgx_kss_config_t {
    sgx_config_id_t config_id;
    sgx_config_svn_t config_svn;
} sgx_kss_config_t;

/* Enclaves need no launch token; the parameters remain for source compatibility. */
typedef uint8_t sgx_launch_token_t[1024];

#ifdef __cplusplus
extern "C" {
#endif

/* Loads a signed enclave. The token, its flag and `misc_attr` may be NULL. */
sgx_status_t sgx_create_enclave(const char *file_name, const int debug,
                                sgx_launch_token_t *launch_token, int *launch_token_updated,
                                sgx_enclave_id_t *enclave_id, sgx_misc_attribute_t *misc_attr);

sgx_status_t sgx_create_enclave_ex(const char *file_name, const int debug,
                                   sgx_launch_token_t *launch_token, int *launch_token_updated,
                                   sgx_enclave_id_t *enclave_id, sgx_misc_attribute_t *misc_attr,
                                   const uint32_t ex_features,
                                   const void *ex_features_p[MAX_EX_FEATURES_COUNT]);

sgx_status_t sgx_create_enclave_from_buffer_ex(uint8_t *buffer, size_t buffer_size,
                                               const int debug, sgx_enclave_id_t *enclave_id,
                                               sgx_misc_attribute_t *misc_attr,
                                               const uint32_t ex_features,
                                               const void *ex_features_p[MAX_EX_FEATURES_COUNT]);

sgx_status_t sgx_create_encrypted_enclave(const char *file_name, const int debug,
                                          sgx_launch_token_t *launch_token,
                                          int *launch_token_updated, sgx_enclave_id_t *enclave_id,
                                          sgx_misc_attribute_t *misc_attr, uint8_t *sealed_key);

sgx_status_t sgx_destroy_enclave(const sgx_enclave_id_t enclave_id);

/* What another enclave needs to make a report for this one. */
sgx_status_t sgx_get_target_info(const sgx_enclave_id_t enclave_id,
                                 sgx_target_info_t *target_info);

/* The open device file of the enclave that is mapped at `virt_addr`. */
sgx_status_t sgx_get_enclave_file_handle(void *virt_addr, int *enclave_fd);

#ifdef __cplusplus
}
#endif

#endif
