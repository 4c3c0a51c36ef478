/* The application's side of the remote key exchange: ECALLs, with a quote in between. */
#include <stdlib.h>

#include "sgx_uae_quote_ex.h"
#include "sgx_ukey_exchange.h"

static sgx_status_t find_quote_target(const sgx_att_key_id_t *key, sgx_target_info_t *target)
{
    size_t size = 0;
    sgx_status_t status = sgx_init_quote_ex(key, target, &size, NULL);
    if (status != SGX_SUCCESS)
        return status;
    uint8_t *key_id = malloc(size);
    status = key_id ? sgx_init_quote_ex(key, target, &size, key_id) : SGX_ERROR_OUT_OF_MEMORY;
    free(key_id);
    return status;
}

sgx_status_t sgx_ra_get_msg1_ex(const sgx_att_key_id_t *key, sgx_ra_context_t context,
                                sgx_enclave_id_t enclave, sgx_ecall_get_ga_trusted_t get_ga,
                                sgx_ra_msg1_t *msg1)
{
    if (!key || !get_ga || !msg1)
        return SGX_ERROR_INVALID_PARAMETER;
    /* A machine that cannot quote says so before the remote party is troubled. */
    sgx_target_info_t target;
    sgx_status_t result, status = find_quote_target(key, &target);
    if (status != SGX_SUCCESS)
        return status;
    *msg1 = (sgx_ra_msg1_t){0};
    status = get_ga(enclave, &result, context, &msg1->g_a);
    return status != SGX_SUCCESS ? status : result;
}

sgx_status_t sgx_ra_proc_msg2_ex(const sgx_att_key_id_t *key, sgx_ra_context_t context,
                                 sgx_enclave_id_t enclave,
                                 sgx_ecall_proc_msg2_trusted_t process_msg2,
                                 sgx_ecall_get_msg3_trusted_t get_msg3, const sgx_ra_msg2_t *msg2,
                                 uint32_t msg2_size, sgx_ra_msg3_t **msg3, uint32_t *msg3_size)
{
    if (!key || !process_msg2 || !get_msg3 || !msg2 || !msg3 || !msg3_size ||
        msg2_size < sizeof *msg2 || msg2_size != sizeof *msg2 + msg2->sig_rl_size)
        return SGX_ERROR_INVALID_PARAMETER;
    if (msg2->sig_rl_size)
        return SGX_ERROR_UNEXPECTED; /* only EPID could honour a revocation list */

    sgx_target_info_t target;
    sgx_report_t report, no_qe_report = {0};
    sgx_quote_nonce_t nonce;
    uint32_t quote_size;
    sgx_status_t status, result;
    if ((status = find_quote_target(key, &target)) ||
        (status = sgx_get_quote_size_ex(key, &quote_size)) ||
        (status = process_msg2(enclave, &result, context, msg2, &target, &report, &nonce)) ||
        (status = result))
        return status;

    size_t size = sizeof **msg3 + quote_size;
    sgx_ra_msg3_t *message = calloc(1, size);
    if (!message)
        return SGX_ERROR_OUT_OF_MEMORY;
    if ((status = sgx_get_quote_ex(&report, key, NULL, message->quote, quote_size)) ||
        (status = get_msg3(enclave, &result, context, quote_size, &no_qe_report, message, size)) ||
        (status = result)) {
        free(message);
        return status;
    }
    *msg3 = message;
    *msg3_size = size;
    return SGX_SUCCESS;
}

sgx_status_t sgx_ra_get_msg1(sgx_ra_context_t context, sgx_enclave_id_t enclave,
                             sgx_ecall_get_ga_trusted_t get_ga, sgx_ra_msg1_t *msg1)
{
    sgx_att_key_id_t key;
    sgx_status_t status = sgx_select_att_key_id(NULL, 0, &key);
    return status ? status : sgx_ra_get_msg1_ex(&key, context, enclave, get_ga, msg1);
}

sgx_status_t sgx_ra_proc_msg2(sgx_ra_context_t context, sgx_enclave_id_t enclave,
                              sgx_ecall_proc_msg2_trusted_t process_msg2,
                              sgx_ecall_get_msg3_trusted_t get_msg3, const sgx_ra_msg2_t *msg2,
                              uint32_t msg2_size, sgx_ra_msg3_t **msg3, uint32_t *msg3_size)
{
    sgx_att_key_id_t key;
    sgx_status_t status = sgx_select_att_key_id(NULL, 0, &key);
    return status ? status
                  : sgx_ra_proc_msg2_ex(&key, context, enclave, process_msg2, get_msg3, msg2,
                                        msg2_size, msg3, msg3_size);
}
