/* EGETKEY, with the requests on which it would fault turned into errors. */
#include "inside.h"
#include "key_policy.h"
#include "motte_runtime.h"
#include "secret.h"
#include "sgx_utils.h"

/* Intel SDM, volume 3D, "Error Codes". */
enum { INVALID_ATTRIBUTE = 2, INVALID_CPUSVN = 32, INVALID_ISVSVN = 64, INVALID_KEYNAME = 256 };

static bool is_well_formed(const sgx_key_request_t *request)
{
    bool needs_kss = (request->key_policy & POLICY_NEEDS_KSS) || request->config_svn;
    return !request->reserved1 && all_zero(request->reserved2, sizeof request->reserved2) &&
           !(request->key_policy & ~POLICY_DEFINED) &&
           (!needs_kss || (sgx_self_report()->body.attributes.flags & SGX_FLAGS_KSS));
}

static sgx_status_t request_key(const sgx_key_request_t *request, sgx_key_128bit_t *key)
{
    if (!IS_INSIDE(request))
        return SGX_ERROR_INVALID_PARAMETER;
    _Alignas(512) sgx_key_request_t aligned_request = *request;
    if (!is_well_formed(&aligned_request))
        return SGX_ERROR_INVALID_PARAMETER;
    switch (motte_egetkey(&aligned_request, key)) {
    case 0:
        return SGX_SUCCESS;
    case INVALID_ATTRIBUTE:
        return SGX_ERROR_INVALID_ATTRIBUTE;
    case INVALID_CPUSVN:
        return SGX_ERROR_INVALID_CPUSVN;
    case INVALID_ISVSVN:
        return SGX_ERROR_INVALID_ISVSVN;
    case INVALID_KEYNAME:
        return SGX_ERROR_INVALID_KEYNAME;
    default:
        return SGX_ERROR_UNEXPECTED;
    }
}

sgx_status_t sgx_get_key(const sgx_key_request_t *request, sgx_key_128bit_t *key)
{
    if (!IS_INSIDE(key))
        return SGX_ERROR_INVALID_PARAMETER;
    _Alignas(16) sgx_key_128bit_t aligned_key = {0};
    sgx_status_t status = request_key(request, &aligned_key);
    if (status != SGX_SUCCESS)
        sgx_read_rand(aligned_key, sizeof aligned_key);
    memcpy(key, aligned_key, sizeof aligned_key);
    WIPE(aligned_key);
    return status;
}
