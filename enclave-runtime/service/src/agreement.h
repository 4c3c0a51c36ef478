/* What local attestation and the remote key exchange have in common. */
#pragma once

#include "secret.h"
#include "sgx_tcrypto.h"

#define KDF_AES_CMAC 1

static inline sgx_ecc_state_handle_t curve(void)
{
    sgx_ecc_state_handle_t handle; /* holds no resource, so it is not closed */
    sgx_ecc256_open_context(&handle);
    return handle;
}

/* Extracts with a salt of zeros, then expands one block (NIST SP 800-108, counter mode).
 * `label` has at most three letters. */
static inline void derive_key(const sgx_ec256_dh_shared_t *shared, const char *label,
                              sgx_key_128bit_t *key)
{
    static const sgx_key_128bit_t salt;
    sgx_key_128bit_t master;
    sgx_rijndael128_cmac_msg(&salt, shared->s, sizeof *shared, &master);
    uint8_t input[7] = {1};
    size_t length = strlen(label);
    memcpy(input + 1, label, length);
    input[length + 2] = 128;
    sgx_rijndael128_cmac_msg(&master, input, length + 4, key);
    WIPE(master);
}
