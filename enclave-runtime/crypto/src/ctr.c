/* AES-CTR (NIST SP 800-38A) with a counter of any width. */
#include "aesni.h"
#include "secret.h"
#include "sgx_tcrypto.h"

static block_number_t count_on(block_number_t counter, block_number_t mask, size_t blocks)
{
    return (counter & ~mask) | ((counter + blocks) & mask);
}

sgx_status_t sgx_aes_ctr_encrypt(const sgx_aes_ctr_128bit_key_t *key, const uint8_t *in,
                                 const uint32_t size, uint8_t *counter, const uint32_t counter_bits,
                                 uint8_t *out)
{
    if (!key || !in || !size || !counter || counter_bits < 1 || counter_bits > 128 || !out)
        return SGX_ERROR_INVALID_PARAMETER;
    block_number_t mask = ~(block_number_t)0 >> (128 - counter_bits);
    if ((size - 1) / AES_BLOCK_SIZE > mask)
        return SGX_ERROR_INVALID_PARAMETER; /* the key stream would repeat */

    AES_KEY schedule;
    aes_expand_key(&schedule, *key, sizeof *key);
    block_number_t next = load_block(counter);
    uint8_t block[AES_BLOCK_SIZE];
    for (size_t left = size / AES_BLOCK_SIZE; left;) {
        /* Each run ends where the counter, or its low 32 bits, come round. */
        size_t run = (size_t)(uint32_t)(~next & mask) + 1;
        if (run > left)
            run = left;
        store_block(block, next);
        aesni_ctr32_encrypt_blocks(in, out, run, &schedule, block);
        next = count_on(next, mask, run);
        in += run * AES_BLOCK_SIZE;
        out += run * AES_BLOCK_SIZE;
        left -= run;
    }
    if (size % AES_BLOCK_SIZE) {
        store_block(block, next);
        aesni_encrypt(block, block, &schedule);
        for (size_t i = 0; i < size % AES_BLOCK_SIZE; i++)
            out[i] = in[i] ^ block[i];
        next = count_on(next, mask, 1);
    }
    store_block(counter, next);
    WIPE(block);
    WIPE(schedule);
    return SGX_SUCCESS;
}

sgx_status_t sgx_aes_ctr_decrypt(const sgx_aes_ctr_128bit_key_t *key, const uint8_t *in,
                                 const uint32_t size, uint8_t *counter, const uint32_t counter_bits,
                                 uint8_t *out)
{
    return sgx_aes_ctr_encrypt(key, in, size, counter, counter_bits, out);
}
