/* libsgx_capable: whether this machine can run enclaves now. */
#include <sgx_capable.h>
#include <unistd.h>

static int monitor_runs(void)
{
    return access("/dev/sgx_enclave", F_OK) == 0;
}

sgx_status_t sgx_is_capable(int *capable)
{
    if (!capable)
        return SGX_ERROR_INVALID_PARAMETER;
    *capable = monitor_runs();
    return SGX_SUCCESS;
}

sgx_status_t sgx_cap_get_status(sgx_device_status_t *status)
{
    if (!status)
        return SGX_ERROR_INVALID_PARAMETER;
    *status = monitor_runs() ? SGX_ENABLED : SGX_DISABLED_MANUAL_ENABLE;
    return SGX_SUCCESS;
}

/* Only the operator can launch the monitor, and the status says so. */
sgx_status_t sgx_cap_enable_device(sgx_device_status_t *status)
{
    return sgx_cap_get_status(status);
}
