/* The five functions of one hash, over OpenSSL's. Each hash has a file of its own, so that an
 * enclave links only those that it calls. */
#pragma once

/* The newer EVP interface needs providers, locks and configuration files. */
#define OPENSSL_API_COMPAT 10101
#include <openssl/sha.h>

#include "cpu.h"
#include "secret.h"
#include "sgx_tcrypto.h"

#define DEFINE_HASH(name, OPENSSL_NAME, state_t, update_size_t)                                    \
    sgx_status_t sgx_##name##_msg(const uint8_t *data, uint32_t size, sgx_##name##_hash_t *hash)   \
    {                                                                                              \
        if (!data || !hash)                                                                        \
            return SGX_ERROR_INVALID_PARAMETER;                                                    \
        motte_crypto_detect_cpu();                                                                 \
        state_t state;                                                                             \
        OPENSSL_NAME##_Init(&state);                                                               \
        OPENSSL_NAME##_Update(&state, data, size);                                                 \
        OPENSSL_NAME##_Final(*hash, &state);                                                       \
        WIPE(state);                                                                               \
        return SGX_SUCCESS;                                                                        \
    }                                                                                              \
                                                                                                   \
    sgx_status_t sgx_##name##_init(sgx_sha_state_handle_t *handle)                                 \
    {                                                                                              \
        if (!handle)                                                                               \
            return SGX_ERROR_INVALID_PARAMETER;                                                    \
        motte_crypto_detect_cpu();                                                                 \
        state_t state;                                                                             \
        OPENSSL_NAME##_Init(&state);                                                               \
        return open_handle(handle, &state, sizeof state);                                          \
    }                                                                                              \
                                                                                                   \
    sgx_status_t sgx_##name##_update(const uint8_t *data, update_size_t size,                      \
                                     sgx_sha_state_handle_t handle)                                \
    {                                                                                              \
        if (!data || !handle)                                                                      \
            return SGX_ERROR_INVALID_PARAMETER;                                                    \
        OPENSSL_NAME##_Update(handle, data, size);                                                 \
        return SGX_SUCCESS;                                                                        \
    }                                                                                              \
                                                                                                   \
    sgx_status_t sgx_##name##_get_hash(sgx_sha_state_handle_t handle, sgx_##name##_hash_t *hash)   \
    {                                                                                              \
        if (!handle || !hash)                                                                      \
            return SGX_ERROR_INVALID_PARAMETER;                                                    \
        state_t copy = *(state_t *)handle;                                                         \
        OPENSSL_NAME##_Final(*hash, &copy);                                                        \
        WIPE(copy);                                                                                \
        return SGX_SUCCESS;                                                                        \
    }                                                                                              \
                                                                                                   \
    sgx_status_t sgx_##name##_close(sgx_sha_state_handle_t handle)                                 \
    {                                                                                              \
        return close_handle(handle, sizeof(state_t));                                              \
    }
