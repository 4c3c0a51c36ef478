/* OpenSSL's AES-NI and PCLMULQDQ routines. It installs no header for them. Its public entry
 * points would fall back to lookup tables, whose cache footprint gives the key to the host. */
#pragma once

#define OPENSSL_API_COMPAT 10101
#include <openssl/aes.h>
#include <stdint.h>

#include "cpu.h"

int aesni_set_encrypt_key(const uint8_t *key, int bits, AES_KEY *schedule);
void aesni_encrypt(const uint8_t *in, uint8_t *out, const AES_KEY *schedule);
/* Counts in the last 32 bits only, and leaves `counter` as it was. */
void aesni_ctr32_encrypt_blocks(const uint8_t *in, uint8_t *out, size_t blocks,
                                const AES_KEY *schedule, const uint8_t *counter);

/* The one-pass routines find `powers` at a fixed distance from `sum`. */
typedef struct {
    uint8_t sum[AES_BLOCK_SIZE];
    uint64_t key[2]; /* high half first */
    uint64_t powers[32];
} ghash_t;

void gcm_init_clmul(uint64_t *powers, const uint64_t *key);
void gcm_init_avx(uint64_t *powers, const uint64_t *key);
void gcm_ghash_clmul(uint8_t *sum, const uint64_t *powers, const uint8_t *data, size_t size);
void gcm_ghash_avx(uint8_t *sum, const uint64_t *powers, const uint8_t *data, size_t size);

/* These handle a prefix of the data, advance `counter`, and return the size of the prefix. */
size_t aesni_gcm_encrypt(const uint8_t *in, uint8_t *out, size_t size, const AES_KEY *schedule,
                         uint8_t *counter, ghash_t *ghash);
size_t aesni_gcm_decrypt(const uint8_t *in, uint8_t *out, size_t size, const AES_KEY *schedule,
                         uint8_t *counter, ghash_t *ghash);

static inline void aes_expand_key(AES_KEY *schedule, const uint8_t *key, size_t key_size)
{
    motte_crypto_detect_cpu();
    aesni_set_encrypt_key(key, (int)key_size * 8, schedule);
}

/* A block as the big-endian number that the modes take it for. */
typedef unsigned __int128 block_number_t;

static inline block_number_t load_block(const uint8_t *block)
{
    block_number_t number;
    __builtin_memcpy(&number, block, sizeof number);
    return __builtin_bswap128(number);
}

static inline void store_block(uint8_t *block, block_number_t number)
{
    number = __builtin_bswap128(number);
    __builtin_memcpy(block, &number, sizeof number);
}
