/* The vault: a TLS server whose key, and the secret that it receives, never leave the enclave. */
#include <bearssl.h>
#include <sgx_trts.h>
#include <sgx_utils.h>
#include <stdio.h>
#include <string.h>

#include "Vault_t.h"

static br_ec_private_key key;
static uint8_t key_bytes[BR_EC_KBUF_PRIV_MAX_SIZE];
static char secret[256];

static int seed(const br_prng_class **generator)
{
    uint8_t bytes[32];
    if (sgx_read_rand(bytes, sizeof bytes) != SGX_SUCCESS)
        return 0;
    (*generator)->update(generator, bytes, sizeof bytes);
    return 1;
}

/* Replaces BearSSL's own, which asks the operating system. */
br_prng_seeder br_prng_seeder_system(const char **name)
{
    if (name)
        *name = "sgx_read_rand";
    return seed;
}

sgx_status_t vault_create_key(const sgx_target_info_t *quoter, uint8_t public_key[65],
                              sgx_report_t *report)
{
    br_hmac_drbg_context random;
    br_sha256_context hash;
    sgx_report_data_t data = {0};

    if (!quoter || !public_key || !report)
        return SGX_ERROR_INVALID_PARAMETER;
    br_hmac_drbg_init(&random, &br_sha256_vtable, NULL, 0);
    if (!seed(&random.vtable) ||
        !br_ec_keygen(&random.vtable, &br_ec_p256_m31, &key, key_bytes, BR_EC_secp256r1))
        return SGX_ERROR_UNEXPECTED;
    const size_t size = br_ec_compute_pub(&br_ec_p256_m31, NULL, public_key, &key);
    br_sha256_init(&hash);
    br_sha256_update(&hash, public_key, size);
    br_sha256_out(&hash, data.d);
    return sgx_create_report(quoter, &data, report);
}

/* The host's count is a claim: one that is too large would run past BearSSL's buffer. */
static int checked(sgx_status_t status, const int *count, size_t size)
{
    return status == SGX_SUCCESS && *count > 0 && (size_t)*count <= size ? *count : -1;
}

static int receive(void *socket, unsigned char *bytes, size_t size)
{
    int count;
    return checked(host_receive(&count, *(int *)socket, bytes, size), &count, size);
}

static int transmit(void *socket, const unsigned char *bytes, size_t size)
{
    int count;
    return checked(host_send(&count, *(int *)socket, bytes, size), &count, size);
}

static int read_line(br_sslio_context *stream, char *line, size_t room)
{
    for (size_t length = 0; length < room && br_sslio_read(stream, &line[length], 1) == 1; length++)
        if (line[length] == '\n')
            return (int)length;
    return -1;
}

/* The host may bring any certificate: only the holder of `key` can finish the handshake. */
int vault_serve(int socket, const uint8_t *certificate, size_t size)
{
    static br_ssl_server_context server;
    static uint8_t records[BR_SSL_BUFSIZE_BIDI];
    const br_x509_certificate chain = {(uint8_t *)certificate, size};
    br_sslio_context stream;
    char reply[64];

    if (!key.xlen || !certificate)
        return BR_ERR_BAD_STATE;
    /* TLS 1.2 with ECDHE, ECDSA and ChaCha20-Poly1305. */
    br_ssl_server_init_minf2c(&server, &chain, 1, &key);
    br_ssl_engine_set_buffer(&server.eng, records, sizeof records, 1);
    br_ssl_server_reset(&server);
    br_sslio_init(&stream, &server.eng, receive, &socket, transmit, &socket);

    const int length = read_line(&stream, secret, sizeof secret);
    if (length < 0)
        return br_ssl_engine_last_error(&server.eng) ?: BR_ERR_TOO_LARGE;
    snprintf(reply, sizeof reply, "the vault holds your %d bytes\n", length);
    if (br_sslio_write_all(&stream, reply, strlen(reply)) || br_sslio_flush(&stream))
        return br_ssl_engine_last_error(&server.eng);
    return 0;
}
