/* AES-GCM (NIST SP 800-38D). */
#include <limits.h>

#include "aesni.h"
#include "secret.h"
#include "sgx_tcrypto.h"
#include "sgx_trts.h"

/* Beyond this the 32-bit counter would come round (section 5.2.1.1). */
#define MAX_TEXT_SIZE ((1ull << 36) - 32)

typedef enum { ENCRYPT, DECRYPT } direction_t;

typedef struct {
    _Alignas(16) ghash_t ghash;
    AES_KEY schedule;
    bool avx;
    uint8_t counter[AES_BLOCK_SIZE];
    uint8_t tag_mask[AES_BLOCK_SIZE];
    /* Of an unfinished block: its key stream, and its ciphertext, which is not hashed yet. */
    uint8_t key_stream[AES_BLOCK_SIZE];
    uint8_t pending[AES_BLOCK_SIZE];
    uint64_t aad_size, text_size;
} gcm_t;

static void hash_blocks(const gcm_t *gcm, uint8_t *sum, const uint8_t *data, size_t size)
{
    if (size)
        (gcm->avx ? gcm_ghash_avx : gcm_ghash_clmul)(sum, gcm->ghash.powers, data, size);
}

static void hash_padded(const gcm_t *gcm, uint8_t *sum, const uint8_t *data, size_t size)
{
    size_t rest = size % AES_BLOCK_SIZE;
    hash_blocks(gcm, sum, data, size - rest);
    if (rest) {
        uint8_t last[AES_BLOCK_SIZE] = {0};
        memcpy(last, data + size - rest, rest);
        hash_blocks(gcm, sum, last, sizeof last);
    }
}

static void advance_counter(gcm_t *gcm, size_t blocks)
{
    store_block(gcm->counter, load_block(gcm->counter) + blocks);
}

static void gcm_start(gcm_t *gcm, const uint8_t *key, size_t key_size, const uint8_t *iv,
                      const uint8_t *aad, size_t aad_size)
{
    aes_expand_key(&gcm->schedule, key, key_size);
    gcm->avx = motte_crypto_has_avx_gcm();
    gcm->aad_size = aad_size;
    gcm->text_size = 0;

    memset(gcm->ghash.sum, 0, AES_BLOCK_SIZE);
    aesni_encrypt(gcm->ghash.sum, gcm->key_stream, &gcm->schedule);
    block_number_t hash_key = load_block(gcm->key_stream);
    gcm->ghash.key[0] = (uint64_t)(hash_key >> 64);
    gcm->ghash.key[1] = (uint64_t)hash_key;
    (gcm->avx ? gcm_init_avx : gcm_init_clmul)(gcm->ghash.powers, gcm->ghash.key);

    store_block(gcm->counter, 1);
    memcpy(gcm->counter, iv, SGX_AESGCM_IV_SIZE);
    aesni_encrypt(gcm->counter, gcm->tag_mask, &gcm->schedule);
    advance_counter(gcm, 1);

    hash_padded(gcm, gcm->ghash.sum, aad, aad_size);
}

static void crypt_blocks(gcm_t *gcm, direction_t direction, const uint8_t *in, uint8_t *out,
                         size_t size)
{
    gcm->text_size += size;
    if (gcm->avx) {
        size_t done = (direction == ENCRYPT ? aesni_gcm_encrypt : aesni_gcm_decrypt)(
            in, out, size, &gcm->schedule, gcm->counter, &gcm->ghash);
        in += done;
        out += done;
        size -= done;
    }
    if (!size)
        return;
    if (direction == DECRYPT)
        hash_blocks(gcm, gcm->ghash.sum, in, size);
    aesni_ctr32_encrypt_blocks(in, out, size / AES_BLOCK_SIZE, &gcm->schedule, gcm->counter);
    advance_counter(gcm, size / AES_BLOCK_SIZE);
    if (direction == ENCRYPT)
        hash_blocks(gcm, gcm->ghash.sum, out, size);
}

static uint8_t crypt_byte(gcm_t *gcm, direction_t direction, uint8_t in)
{
    size_t at = gcm->text_size++ % AES_BLOCK_SIZE;
    if (at == 0) {
        aesni_encrypt(gcm->counter, gcm->key_stream, &gcm->schedule);
        advance_counter(gcm, 1);
    }
    uint8_t out = in ^ gcm->key_stream[at];
    gcm->pending[at] = direction == ENCRYPT ? out : in;
    if (at == AES_BLOCK_SIZE - 1)
        hash_blocks(gcm, gcm->ghash.sum, gcm->pending, AES_BLOCK_SIZE);
    return out;
}

static void gcm_crypt(gcm_t *gcm, direction_t direction, const uint8_t *in, uint8_t *out,
                      size_t size)
{
    for (size_t done = 0; done < size;) {
        size_t whole_blocks = (size - done) & -(size_t)AES_BLOCK_SIZE;
        if (whole_blocks && gcm->text_size % AES_BLOCK_SIZE == 0) {
            crypt_blocks(gcm, direction, in + done, out + done, whole_blocks);
            done += whole_blocks;
        } else {
            out[done] = crypt_byte(gcm, direction, in[done]);
            done++;
        }
    }
}

static void gcm_tag(const gcm_t *gcm, uint8_t *tag)
{
    uint8_t sum[AES_BLOCK_SIZE], bit_counts[AES_BLOCK_SIZE];
    memcpy(sum, gcm->ghash.sum, sizeof sum);
    hash_padded(gcm, sum, gcm->pending, gcm->text_size % AES_BLOCK_SIZE);
    store_block(bit_counts, (block_number_t)(gcm->aad_size * 8) << 64 | gcm->text_size * 8);
    hash_blocks(gcm, sum, bit_counts, sizeof bit_counts);
    store_block(tag, load_block(sum) ^ load_block(gcm->tag_mask));
    WIPE(sum);
}

static sgx_status_t crypt_message(direction_t direction, const uint8_t *key, uint32_t key_size,
                                  const uint8_t *in, uint32_t size, uint8_t *out, const uint8_t *iv,
                                  uint32_t iv_size, const uint8_t *aad, uint32_t aad_size,
                                  uint8_t *tag)
{
    if (!key || (key_size != SGX_AESGCM_KEY_SIZE && key_size != SGX_AESGCM_KEY256_SIZE) || !iv ||
        iv_size != SGX_AESGCM_IV_SIZE || (size && (!in || !out)) || (aad_size && !aad) ||
        (!in && !aad) || !tag)
        return SGX_ERROR_INVALID_PARAMETER;
    gcm_t gcm;
    gcm_start(&gcm, key, key_size, iv, aad, aad_size);
    gcm_crypt(&gcm, direction, in, out, size);
    gcm_tag(&gcm, tag);
    WIPE(gcm);
    return SGX_SUCCESS;
}

sgx_status_t sgx_aes_gcm_encrypt(const uint8_t *key, uint32_t key_size, const uint8_t *in,
                                 uint32_t size, uint8_t *out, uint8_t *iv, uint32_t iv_size,
                                 const uint8_t *aad, uint32_t aad_size,
                                 sgx_aes_gcm_128bit_tag_t *tag)
{
    if (!iv)
        return SGX_ERROR_INVALID_PARAMETER;
    uint8_t fresh_iv[SGX_AESGCM_IV_SIZE];
    sgx_status_t status = sgx_read_rand(fresh_iv, sizeof fresh_iv);
    if (status == SGX_SUCCESS)
        status = crypt_message(ENCRYPT, key, key_size, in, size, out, fresh_iv, iv_size, aad,
                               aad_size, (uint8_t *)tag);
    if (status == SGX_SUCCESS)
        memcpy(iv, fresh_iv, sizeof fresh_iv);
    return status;
}

sgx_status_t sgx_aes_gcm_decrypt(const uint8_t *key, uint32_t key_size, const uint8_t *in,
                                 uint32_t size, uint8_t *out, const uint8_t *iv, uint32_t iv_size,
                                 const uint8_t *aad, uint32_t aad_size,
                                 const sgx_aes_gcm_128bit_tag_t *tag)
{
    if (!tag)
        return SGX_ERROR_INVALID_PARAMETER;
    sgx_aes_gcm_128bit_tag_t expected;
    sgx_status_t status =
        crypt_message(DECRYPT, key, key_size, in, size, out, iv, iv_size, aad, aad_size, expected);
    if (status == SGX_SUCCESS && !secrets_equal(expected, tag, sizeof expected)) {
        if (size)
            wipe(out, size);
        status = SGX_ERROR_MAC_MISMATCH;
    }
    WIPE(expected);
    return status;
}

sgx_status_t sgx_rijndael128GCM_encrypt(const sgx_aes_gcm_128bit_key_t *key, const uint8_t *in,
                                        uint32_t size, uint8_t *out, const uint8_t *iv,
                                        uint32_t iv_size, const uint8_t *aad, uint32_t aad_size,
                                        sgx_aes_gcm_128bit_tag_t *tag)
{
    return crypt_message(ENCRYPT, (const uint8_t *)key, sizeof *key, in, size, out, iv, iv_size,
                         aad, aad_size, (uint8_t *)tag);
}

sgx_status_t sgx_rijndael128GCM_decrypt(const sgx_aes_gcm_128bit_key_t *key, const uint8_t *in,
                                        uint32_t size, uint8_t *out, const uint8_t *iv,
                                        uint32_t iv_size, const uint8_t *aad, uint32_t aad_size,
                                        const sgx_aes_gcm_128bit_tag_t *tag)
{
    return sgx_aes_gcm_decrypt((const uint8_t *)key, sizeof *key, in, size, out, iv, iv_size, aad,
                               aad_size, tag);
}

sgx_status_t sgx_aes_gcm128_enc_init(const uint8_t *key, const uint8_t *iv, uint32_t iv_size,
                                     const uint8_t *aad, uint32_t aad_size,
                                     sgx_aes_state_handle_t *handle)
{
    if (!key || !iv || iv_size != SGX_AESGCM_IV_SIZE || (aad_size && !aad) || aad_size >= INT_MAX ||
        !handle)
        return SGX_ERROR_INVALID_PARAMETER;
    gcm_t gcm;
    gcm_start(&gcm, key, SGX_AESGCM_KEY_SIZE, iv, aad, aad_size);
    return open_handle(handle, &gcm, sizeof gcm);
}

sgx_status_t sgx_aes_gcm128_enc_update(uint8_t *in, uint32_t size, uint8_t *out,
                                       sgx_aes_state_handle_t handle)
{
    gcm_t *gcm = handle;
    if (!gcm || !in || !out || !size || size >= INT_MAX || size > MAX_TEXT_SIZE - gcm->text_size)
        return SGX_ERROR_INVALID_PARAMETER;
    gcm_crypt(gcm, ENCRYPT, in, out, size);
    return SGX_SUCCESS;
}

sgx_status_t sgx_aes_gcm128_enc_get_mac(uint8_t *tag, sgx_aes_state_handle_t handle)
{
    if (!tag || !handle)
        return SGX_ERROR_INVALID_PARAMETER;
    gcm_tag(handle, tag);
    return SGX_SUCCESS;
}

sgx_status_t sgx_aes_gcm_close(sgx_aes_state_handle_t handle)
{
    return close_handle(handle, sizeof(gcm_t));
}
