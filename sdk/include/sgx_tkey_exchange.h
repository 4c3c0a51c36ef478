/* A key exchange with a remote party, in which the enclave proves itself with a quote and the
 * party with a signature. Link libsgx_tkey_exchange.a and import sgx_tkey_exchange.edl; the
 * application drives the exchange with sgx_ukey_exchange.h. */
#ifndef _SGX_TKEY_EXCHANGE_H_
#define _SGX_TKEY_EXCHANGE_H_

#include "sgx.h"
#include "sgx_defs.h"
#include "sgx_key_exchange.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Takes the place of the standard derivation. It must not call the functions below. */
typedef sgx_status_t (*sgx_ra_derive_secret_keys_t)(const sgx_ec256_dh_shared_t *shared,
                                                    uint16_t kdf_id, sgx_ec_key_128bit_t *smk,
                                                    sgx_ec_key_128bit_t *sk,
                                                    sgx_ec_key_128bit_t *mk,
                                                    sgx_ec_key_128bit_t *vk);

/* `party_key` belongs in the enclave's measured data. `platform_services` is ignored, as it is
 * by Intel's SDK. */
sgx_status_t sgx_ra_init(const sgx_ec256_public_t *party_key, int platform_services,
                         sgx_ra_context_t *context);
sgx_status_t sgx_ra_init_ex(const sgx_ec256_public_t *party_key, int platform_services,
                            sgx_ra_derive_secret_keys_t derive, sgx_ra_context_t *context);

/* Works once message 2 has been accepted. */
sgx_status_t sgx_ra_get_keys(sgx_ra_context_t context, sgx_ra_key_type_t type,
                             sgx_ra_key_128_t *key);
sgx_status_t sgx_ra_close(sgx_ra_context_t context);

#ifdef __cplusplus
}
#endif

#endif
