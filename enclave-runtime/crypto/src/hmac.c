/* HMAC-SHA-256 (RFC 2104). */
#include "hash.h"

typedef struct {
    SHA256_CTX keyed_inner, keyed_outer, message;
} hmac_t;

static void absorb_key(SHA256_CTX *hash, const uint8_t key[SHA256_CBLOCK], uint8_t pad)
{
    uint8_t padded[SHA256_CBLOCK];
    for (size_t i = 0; i < sizeof padded; i++)
        padded[i] = key[i] ^ pad;
    SHA256_Init(hash);
    SHA256_Update(hash, padded, sizeof padded);
    WIPE(padded);
}

static void hmac_start(hmac_t *hmac, const uint8_t *key, int key_size)
{
    motte_crypto_detect_cpu();
    uint8_t block[SHA256_CBLOCK] = {0};
    if (key_size > SHA256_CBLOCK)
        sgx_sha256_msg(key, key_size, (sgx_sha256_hash_t *)block);
    else
        memcpy(block, key, key_size);
    absorb_key(&hmac->keyed_inner, block, 0x36);
    absorb_key(&hmac->keyed_outer, block, 0x5c);
    hmac->message = hmac->keyed_inner;
    WIPE(block);
}

sgx_status_t sgx_hmac256_init(const unsigned char *key, int key_size,
                              sgx_hmac_state_handle_t *handle)
{
    if (!key || key_size <= 0 || !handle)
        return SGX_ERROR_INVALID_PARAMETER;
    hmac_t hmac;
    hmac_start(&hmac, key, key_size);
    return open_handle(handle, &hmac, sizeof hmac);
}

sgx_status_t sgx_hmac256_update(const uint8_t *data, int size, sgx_hmac_state_handle_t handle)
{
    hmac_t *hmac = handle;
    if (!data || size <= 0 || !hmac)
        return SGX_ERROR_INVALID_PARAMETER;
    SHA256_Update(&hmac->message, data, size);
    return SGX_SUCCESS;
}

sgx_status_t sgx_hmac256_final(unsigned char *mac, int mac_size, sgx_hmac_state_handle_t handle)
{
    hmac_t *hmac = handle;
    if (!mac || mac_size <= 0 || !hmac)
        return SGX_ERROR_INVALID_PARAMETER;
    if (mac_size > SGX_HMAC256_MAC_SIZE) {
        memset(mac, 0, mac_size);
        return SGX_ERROR_UNEXPECTED;
    }
    sgx_sha256_hash_t digest;
    SHA256_Final(digest, &hmac->message);
    hmac->message = hmac->keyed_outer;
    SHA256_Update(&hmac->message, digest, sizeof digest);
    SHA256_Final(digest, &hmac->message);
    hmac->message = hmac->keyed_inner;
    memcpy(mac, digest, mac_size);
    WIPE(digest);
    return SGX_SUCCESS;
}

sgx_status_t sgx_hmac256_close(sgx_hmac_state_handle_t handle)
{
    return close_handle(handle, sizeof(hmac_t));
}

sgx_status_t sgx_hmac_sha256_msg(const unsigned char *data, int size, const unsigned char *key,
                                 int key_size, unsigned char *mac, int mac_size)
{
    if (!key || key_size <= 0)
        return SGX_ERROR_INVALID_PARAMETER;
    hmac_t hmac;
    hmac_start(&hmac, key, key_size);
    sgx_status_t status = sgx_hmac256_update(data, size, &hmac);
    if (status == SGX_SUCCESS)
        status = sgx_hmac256_final(mac, mac_size, &hmac);
    WIPE(hmac);
    return status;
}
