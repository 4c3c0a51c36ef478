/* Checking reports. Apart from report.c, so that making one links no cipher. */
#include "inside.h"
#include "secret.h"
#include "sgx_tcrypto.h"
#include "sgx_utils.h"

sgx_status_t sgx_verify_report(const sgx_report_t *report)
{
    if (!IS_INSIDE(report))
        return SGX_ERROR_INVALID_PARAMETER;
    const sgx_key_request_t request = {.key_name = SGX_KEYSELECT_REPORT, .key_id = report->key_id};
    sgx_key_128bit_t key;
    sgx_mac_t mac;
    sgx_status_t status = sgx_get_key(&request, &key);
    if (status == SGX_SUCCESS)
        status = sgx_rijndael128_cmac_msg(&key, (const uint8_t *)&report->body, sizeof report->body,
                                          &mac);
    if (status == SGX_SUCCESS && !secrets_equal(mac, report->mac, sizeof mac))
        status = SGX_ERROR_MAC_MISMATCH;
    WIPE(key);
    WIPE(mac);
    return status;
}
