/* The application's side of sgx_tkey_exchange.h: libsgx_ukey_exchange.a, which needs
 * libsgx_quote_ex. Message 3 always holds a Motte quote, never an EPID one, so the remote party
 * verifies it with Motte's verifier. */
#ifndef _SGX_UKEY_EXCHANGE_H_
#define _SGX_UKEY_EXCHANGE_H_

#include "sgx_defs.h"
#include "sgx_eid.h"
#include "sgx_error.h"
#include "sgx_key_exchange.h"
#include "sgx_report.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The functions that sgx_edger8r generates from sgx_tkey_exchange.edl. */
typedef sgx_status_t (*sgx_ecall_get_ga_trusted_t)(sgx_enclave_id_t, sgx_status_t *,
                                                   sgx_ra_context_t, sgx_ec256_public_t *);
typedef sgx_status_t (*sgx_ecall_proc_msg2_trusted_t)(sgx_enclave_id_t, sgx_status_t *,
                                                      sgx_ra_context_t, const sgx_ra_msg2_t *,
                                                      const sgx_target_info_t *, sgx_report_t *,
                                                      sgx_quote_nonce_t *);
typedef sgx_status_t (*sgx_ecall_get_msg3_trusted_t)(sgx_enclave_id_t, sgx_status_t *,
                                                     sgx_ra_context_t, uint32_t, sgx_report_t *,
                                                     sgx_ra_msg3_t *, uint32_t);

sgx_status_t sgx_ra_get_msg1(sgx_ra_context_t context, sgx_enclave_id_t enclave,
                             sgx_ecall_get_ga_trusted_t get_ga, sgx_ra_msg1_t *msg1);

/* The caller frees *msg3. */
sgx_status_t sgx_ra_proc_msg2(sgx_ra_context_t context, sgx_enclave_id_t enclave,
                              sgx_ecall_proc_msg2_trusted_t process_msg2,
                              sgx_ecall_get_msg3_trusted_t get_msg3, const sgx_ra_msg2_t *msg2,
                              uint32_t msg2_size, sgx_ra_msg3_t **msg3, uint32_t *msg3_size);

/* The same, with a key from sgx_select_att_key_id. */
sgx_status_t sgx_ra_get_msg1_ex(const sgx_att_key_id_t *key, sgx_ra_context_t context,
                                sgx_enclave_id_t enclave, sgx_ecall_get_ga_trusted_t get_ga,
                                sgx_ra_msg1_t *msg1);
sgx_status_t sgx_ra_proc_msg2_ex(const sgx_att_key_id_t *key, sgx_ra_context_t context,
                                 sgx_enclave_id_t enclave,
                                 sgx_ecall_proc_msg2_trusted_t process_msg2,
                                 sgx_ecall_get_msg3_trusted_t get_msg3, const sgx_ra_msg2_t *msg2,
                                 uint32_t msg2_size, sgx_ra_msg3_t **msg3, uint32_t *msg3_size);

#ifdef __cplusplus
}
#endif

#endif
