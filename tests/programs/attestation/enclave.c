#include <sgx_tseal.h>
#include <sgx_utils.h>
#include <string.h>

#include "attestation_t.h"

enum { SECRET_SIZE = 32 };

sgx_status_t create_report(const sgx_target_info_t *target, const sgx_report_data_t *data,
                           sgx_report_t *report)
{
    return sgx_create_report(target, data, report);
}

sgx_status_t own_target(sgx_target_info_t *target)
{
    return sgx_self_target(target);
}

sgx_status_t check_receipt(const sgx_report_t *receipt, const uint8_t nonce[16],
                           const uint8_t *quote, uint32_t size)
{
    sgx_sha_state_handle_t hash;
    sgx_sha256_hash_t digest;
    sgx_status_t status = sgx_verify_report(receipt) ?: sgx_sha256_init(&hash);
    if (status)
        return status;
    status = sgx_sha256_update(nonce, 16, hash) ?: sgx_sha256_update(quote, size, hash) ?:
             sgx_sha256_get_hash(hash, &digest);
    sgx_sha256_close(hash);
    if (!status && memcmp(&receipt->body.report_data, digest, sizeof digest))
        return SGX_ERROR_MAC_MISMATCH;
    return status;
}

sgx_status_t seal(const char *secret, uint8_t sealed[592])
{
    return sgx_seal_data(0, NULL, SECRET_SIZE, (const uint8_t *)secret,
                         sizeof(sgx_sealed_data_t) + SECRET_SIZE, (sgx_sealed_data_t *)sealed);
}

sgx_status_t unseal(const uint8_t sealed[592], char *secret)
{
    uint32_t size = SECRET_SIZE;
    return sgx_unseal_data((const sgx_sealed_data_t *)sealed, NULL, NULL, (uint8_t *)secret, &size);
}
