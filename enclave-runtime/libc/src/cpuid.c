#include <sgx_cpuid.h>

/* Generated from sgx_tstdc.edl. */
sgx_status_t sgx_oc_cpuidex(int registers[4], int leaf, int subleaf);

sgx_status_t sgx_cpuidex(int registers[4], int leaf, int subleaf)
{
    return registers ? sgx_oc_cpuidex(registers, leaf, subleaf) : SGX_ERROR_INVALID_PARAMETER;
}

sgx_status_t sgx_cpuid(int registers[4], int leaf)
{
    return sgx_cpuidex(registers, leaf, 0);
}
