/* Plays the remote party with OpenSSL, and a host that changes what passes through it. */
#define OPENSSL_API_COMPAT 10101
#include <openssl/ec.h>
#include <openssl/evp.h>
#include <openssl/sha.h>

#include "harness.h"
#include "key-exchange_u.h"
#include "sgx_ukey_exchange.h"

static sgx_enclave_id_t enclave;
static sgx_status_t result;

#define CALL(ecall, ...) (CHECK_OK(ecall(enclave, &result, __VA_ARGS__)), result)

static EC_KEY *new_key(sgx_ec256_public_t *public_key)
{
    EC_KEY *key = EC_KEY_new_by_curve_name(NID_X9_62_prime256v1);
    BIGNUM *x = BN_new(), *y = BN_new();
    CHECK(EC_KEY_generate_key(key) &&
          EC_POINT_get_affine_coordinates(EC_KEY_get0_group(key), EC_KEY_get0_public_key(key), x, y,
                                          NULL));
    BN_bn2lebinpad(x, public_key->gx, 32);
    BN_bn2lebinpad(y, public_key->gy, 32);
    return key;
}

static void cmac(const uint8_t *key, const void *data, size_t size, uint8_t *mac)
{
    CHECK(EVP_Q_mac(NULL, "CMAC", NULL, "AES-128-CBC", NULL, key, 16, data, size, mac, 16, NULL));
}

static uint8_t smk[16], sk[16], mk[16], vk[16];

static void derive_keys(EC_KEY *own, const sgx_ec256_public_t *g_a)
{
    EC_KEY *peer = EC_KEY_new_by_curve_name(NID_X9_62_prime256v1);
    uint8_t shared[32], master[16];
    CHECK(EC_KEY_set_public_key_affine_coordinates(peer, BN_lebin2bn(g_a->gx, 32, NULL),
                                                   BN_lebin2bn(g_a->gy, 32, NULL)));
    CHECK(ECDH_compute_key(shared, 32, EC_KEY_get0_public_key(peer), own, NULL) == 32);
    BN_bn2lebinpad(BN_bin2bn(shared, 32, NULL), shared, 32);
    cmac((uint8_t[16]){0}, shared, 32, master);
    cmac(master, "\1SMK\0\x80", 7, smk);
    cmac(master, "\1SK\0\x80", 6, sk);
    cmac(master, "\1MK\0\x80", 6, mk);
    cmac(master, "\1VK\0\x80", 6, vk);
}

static sgx_ra_msg2_t answer(EC_KEY *party, const sgx_ra_msg1_t *msg1)
{
    sgx_ra_msg2_t msg2 = {.kdf_id = 1};
    derive_keys(new_key(&msg2.g_b), &msg1->g_a);
    const sgx_ec256_public_t keys[] = {msg2.g_b, msg1->g_a};
    ECDSA_SIG *signature = ECDSA_do_sign(SHA256((void *)keys, sizeof keys, NULL), 32, party);
    BN_bn2lebinpad(ECDSA_SIG_get0_r(signature), (void *)msg2.sign_gb_ga.x, 32);
    BN_bn2lebinpad(ECDSA_SIG_get0_s(signature), (void *)msg2.sign_gb_ga.y, 32);
    cmac(smk, &msg2, offsetof(sgx_ra_msg2_t, mac), msg2.mac);
    return msg2;
}

static sgx_ra_msg3_t *msg3;
static uint32_t msg3_size;

static sgx_status_t deliver(sgx_ra_context_t context, sgx_ra_msg2_t msg2)
{
    return sgx_ra_proc_msg2(context, enclave, sgx_ra_proc_msg2_trusted, sgx_ra_get_msg3_trusted,
                            &msg2, sizeof msg2, &msg3, &msg3_size);
}

static void check_msg3(sgx_ra_context_t context, const sgx_ra_msg1_t *msg1,
                       const sgx_ra_msg2_t *msg2)
{
    uint8_t mac[16], transcript[144];
    cmac(smk, &msg3->g_a, msg3_size - sizeof mac, mac);
    CHECK(!memcmp(mac, msg3->mac, 16) && !memcmp(&msg3->g_a, &msg1->g_a, 64));
    mempcpy(mempcpy(mempcpy(transcript, &msg1->g_a, 64), &msg2->g_b, 64), vk, 16);
    uint8_t *report_data = msg3->quote + 48 + offsetof(sgx_report_body_t, report_data);
    CHECK(!memcmp(report_data, SHA256(transcript, sizeof transcript, NULL), 32));

    report_data[0] ^= 1;
    CHECK_EQUAL(
        CALL(sgx_ra_get_msg3_trusted, context, msg3_size - sizeof *msg3, NULL, msg3, msg3_size),
        SGX_ERROR_MAC_MISMATCH);
}

int main(void)
{
    enclave = load_enclave("enclave.signed.so");
    sgx_ec256_public_t party_key = {0}, unused;
    sgx_ra_context_t other, context;
    CHECK_EQUAL(CALL(start, &party_key, &context), SGX_ERROR_INVALID_PARAMETER);
    EC_KEY *party = new_key(&party_key);
    CHECK(!CALL(start, &party_key, &other) && !CALL(start, &party_key, &context) &&
          context != other);

    sgx_ra_msg1_t msg1;
    CHECK_OK(sgx_ra_get_msg1(context, enclave, sgx_ra_get_ga, &msg1));
    CHECK_EQUAL(deliver(context, answer(new_key(&unused), &msg1)), SGX_ERROR_INVALID_SIGNATURE);
    const sgx_ra_msg2_t msg2 = answer(party, &msg1);
    sgx_ra_msg2_t changed = msg2;
    changed.quote_type = 1;
    CHECK_EQUAL(deliver(context, changed), SGX_ERROR_MAC_MISMATCH);
    changed.kdf_id = 2;
    CHECK_EQUAL(deliver(context, changed), SGX_ERROR_KDF_MISMATCH);
    CHECK_EQUAL(deliver(other, msg2), SGX_ERROR_INVALID_STATE);
    uint8_t key[16];
    CHECK_EQUAL(CALL(reveal_key, context, SGX_RA_KEY_SK, key), SGX_ERROR_INVALID_STATE);

    CHECK_OK(deliver(context, msg2));
    check_msg3(context, &msg1, &msg2);
    CHECK(!CALL(finish, other) && CALL(finish, other) == SGX_ERROR_INVALID_PARAMETER);
    CHECK(!CALL(reveal_key, context, SGX_RA_KEY_SK, key) && !memcmp(key, sk, 16));
    CHECK(!CALL(reveal_key, context, SGX_RA_KEY_MK, key) && !memcmp(key, mk, 16));
    CHECK_EQUAL(deliver(context, msg2), SGX_ERROR_INVALID_STATE);
    CHECK(!CALL(finish, context) && CALL(reveal_key, context, SGX_RA_KEY_SK, key));
    CHECK_OK(sgx_destroy_enclave(enclave));
    return 0;
}
