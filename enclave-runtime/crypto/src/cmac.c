/* AES-CMAC (NIST SP 800-38B). */
#include "aesni.h"
#include "secret.h"
#include "sgx_tcrypto.h"

typedef struct {
    AES_KEY schedule;
    /* The last cipher block, XORed with `filled` bytes of the message. A full block waits here
     * too, because the last one is treated differently. */
    uint8_t chain[AES_BLOCK_SIZE];
    size_t filled;
} cmac_t;

static void cmac_restart(cmac_t *cmac)
{
    WIPE(cmac->chain);
    cmac->filled = 0;
}

static void cmac_start(cmac_t *cmac, const sgx_cmac_128bit_key_t *key)
{
    aes_expand_key(&cmac->schedule, *key, sizeof *key);
    cmac_restart(cmac);
}

/* Multiplies by x in GF(2^128), without a branch (section 6.1). */
static block_number_t next_subkey(block_number_t subkey)
{
    return subkey << 1 ^ (-(subkey >> 127) & 0x87);
}

sgx_status_t sgx_cmac128_init(const sgx_cmac_128bit_key_t *key, sgx_cmac_state_handle_t *handle)
{
    if (!key || !handle)
        return SGX_ERROR_INVALID_PARAMETER;
    cmac_t cmac;
    cmac_start(&cmac, key);
    return open_handle(handle, &cmac, sizeof cmac);
}

sgx_status_t sgx_cmac128_update(const uint8_t *data, uint32_t size, sgx_cmac_state_handle_t handle)
{
    cmac_t *cmac = handle;
    if (!data || !cmac)
        return SGX_ERROR_INVALID_PARAMETER;
    for (const uint8_t *end = data + size; data < end;) {
        if (cmac->filled == AES_BLOCK_SIZE) {
            aesni_encrypt(cmac->chain, cmac->chain, &cmac->schedule);
            cmac->filled = 0;
        }
        if (cmac->filled == 0 && end - data >= AES_BLOCK_SIZE) {
            store_block(cmac->chain, load_block(cmac->chain) ^ load_block(data));
            cmac->filled = AES_BLOCK_SIZE;
            data += AES_BLOCK_SIZE;
        } else {
            cmac->chain[cmac->filled++] ^= *data++;
        }
    }
    return SGX_SUCCESS;
}

sgx_status_t sgx_cmac128_final(sgx_cmac_state_handle_t handle, sgx_cmac_128bit_tag_t *mac)
{
    cmac_t *cmac = handle;
    if (!cmac || !mac)
        return SGX_ERROR_INVALID_PARAMETER;
    uint8_t block[AES_BLOCK_SIZE] = {0};
    aesni_encrypt(block, block, &cmac->schedule);
    block_number_t subkey = next_subkey(load_block(block));
    if (cmac->filled < AES_BLOCK_SIZE) {
        cmac->chain[cmac->filled] ^= 0x80;
        subkey = next_subkey(subkey);
    }
    store_block(block, load_block(cmac->chain) ^ subkey);
    aesni_encrypt(block, *mac, &cmac->schedule);
    WIPE(block);
    cmac_restart(cmac);
    return SGX_SUCCESS;
}

sgx_status_t sgx_cmac128_close(sgx_cmac_state_handle_t handle)
{
    return close_handle(handle, sizeof(cmac_t));
}

sgx_status_t sgx_rijndael128_cmac_msg(const sgx_cmac_128bit_key_t *key, const uint8_t *data,
                                      uint32_t size, sgx_cmac_128bit_tag_t *mac)
{
    if (!key || !data || !mac)
        return SGX_ERROR_INVALID_PARAMETER;
    cmac_t cmac;
    cmac_start(&cmac, key);
    sgx_cmac128_update(data, size, &cmac);
    sgx_cmac128_final(&cmac, mac);
    WIPE(cmac);
    return SGX_SUCCESS;
}
