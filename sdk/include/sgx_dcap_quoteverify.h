/* Verifies Motte's quotes, and no others (libsgx_dcap_quoteverify). */
#ifndef _SGX_DCAP_QV_H_
#define _SGX_DCAP_QV_H_

#include "sgx_ql_quote.h"
#include "sgx_qve_header.h"

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Judges a quote by the policy in $MOTTE_POLICY, or else in /etc/motte/policy.toml. The quote is
 * accepted only if this succeeds and *result is SGX_QL_QV_RESULT_OK. The caller still checks the
 * report data. `qve_report_info` must be NULL: no enclave does the verifying.
 */
quote3_error_t sgx_qv_verify_quote(const uint8_t *quote, uint32_t quote_size,
                                   const sgx_ql_qve_collateral_t *collateral, const time_t date,
                                   uint32_t *collateral_expired, sgx_ql_qv_result_t *result,
                                   sgx_ql_qe_report_info_t *qve_report_info,
                                   uint32_t supplemental_size, uint8_t *supplemental);
quote3_error_t tee_verify_quote(const uint8_t *quote, uint32_t quote_size,
                                const uint8_t *collateral, const time_t date,
                                uint32_t *collateral_expired, sgx_ql_qv_result_t *result,
                                sgx_ql_qe_report_info_t *qve_report_info,
                                tee_supp_data_descriptor_t *supplemental);

quote3_error_t sgx_qv_get_quote_supplemental_data_size(uint32_t *size);
quote3_error_t tee_get_supplemental_data_version_and_size(const uint8_t *quote, uint32_t quote_size,
                                                          uint32_t *version, uint32_t *size);

/* The collateral is empty. */
quote3_error_t tee_qv_get_collateral(const uint8_t *quote, uint32_t quote_size,
                                     uint8_t **collateral, uint32_t *collateral_size);
quote3_error_t tee_qv_free_collateral(uint8_t *collateral);

typedef enum { SGX_QV_QVE_PATH, SGX_QV_QPL_PATH } sgx_qv_path_type_t;

/* There is nothing to load. These only check their arguments. */
quote3_error_t sgx_qv_set_enclave_load_policy(sgx_ql_request_policy_t policy);
quote3_error_t sgx_qv_set_path(sgx_qv_path_type_t type, const char *path);

#ifdef __cplusplus
}
#endif

#endif
