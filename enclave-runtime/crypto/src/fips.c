#include "sgx_tcrypto.h"

sgx_status_t sgx_is_fips_approved_func(sgx_fips_func_t function, func_fips_approved_t *approved)
{
    (void)function;
    if (!approved)
        return SGX_ERROR_INVALID_PARAMETER;
    *approved = 0;
    return SGX_SUCCESS;
}
