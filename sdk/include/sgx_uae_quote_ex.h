/* Quotes with a choice of attestation key (libsgx_quote_ex). */
#ifndef _SGX_UAE_QUOTE_EX_H_
#define _SGX_UAE_QUOTE_EX_H_

#include "sgx_quote.h"
#include "sgx_urts.h"

#ifdef __cplusplus
extern "C" {
#endif

sgx_status_t sgx_get_supported_att_key_id_num(uint32_t *count);
sgx_status_t sgx_get_supported_att_key_ids(sgx_att_key_id_ext_t *keys, uint32_t count);

/* Picks a key from a verifier's list, or the default one if `list` is NULL. */
sgx_status_t sgx_select_att_key_id(const uint8_t *list, uint32_t list_size,
                                   sgx_att_key_id_t *selected);

/* Gives the target for the enclave's report. With a NULL `public_key_id`, gives only its size. */
sgx_status_t sgx_init_quote_ex(const sgx_att_key_id_t *key, sgx_target_info_t *qe_target_info,
                               size_t *public_key_id_size, uint8_t *public_key_id);

sgx_status_t sgx_get_quote_size_ex(const sgx_att_key_id_t *key, uint32_t *quote_size);
sgx_status_t sgx_get_quote_ex(const sgx_report_t *report, const sgx_att_key_id_t *key,
                              sgx_qe_report_info_t *qe_report_info, uint8_t *quote,
                              uint32_t quote_size);

#ifdef __cplusplus
}
#endif

#endif
