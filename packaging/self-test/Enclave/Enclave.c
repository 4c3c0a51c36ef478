#include <sgx_trts_exception.h>
#include <sgx_tseal.h>
#include <sgx_utils.h>

#include "../churn.h"
#include "Enclave_t.h"

enum { SECRET_SIZE = 64, UD2_SIZE = 2 };

static volatile unsigned exceptions;
static volatile uint64_t secret_word;

uint64_t add_one(uint64_t number)
{
    return number + 1;
}

uint64_t add_one_outside(uint64_t number)
{
    return increment(&number, number) == SGX_SUCCESS ? number : 0;
}

uint64_t churn_inside(uint64_t seed, uint64_t rounds)
{
    return churn(seed, rounds);
}

static int skip_ud2(sgx_exception_info_t *info)
{
    if (info->exception_vector != SGX_EXCEPTION_VECTOR_UD)
        return EXCEPTION_CONTINUE_SEARCH;
    exceptions++;
    info->cpu_context.rip += UD2_SIZE;
    return EXCEPTION_CONTINUE_EXECUTION;
}

unsigned raise_exceptions(unsigned count)
{
    void *handler = sgx_register_exception_handler(1, skip_ud2);

    while (count--)
        __asm__ volatile("ud2" ::: "memory");
    sgx_unregister_exception_handler(handler);
    return exceptions;
}

uint64_t keep(uint64_t word)
{
    secret_word = word;
    return (uintptr_t)&secret_word;
}

uint64_t kept(void)
{
    return secret_word;
}

sgx_status_t seal(const char secret[64], uint8_t sealed[624])
{
    return sgx_seal_data(0, NULL, SECRET_SIZE, (const uint8_t *)secret,
                         sizeof(sgx_sealed_data_t) + SECRET_SIZE, (sgx_sealed_data_t *)sealed);
}

sgx_status_t unseal(const uint8_t sealed[624], char secret[64])
{
    const sgx_sealed_data_t *data = (const sgx_sealed_data_t *)sealed;
    uint32_t size = SECRET_SIZE;

    if (data->aes_data.payload_size != SECRET_SIZE)
        return SGX_ERROR_INVALID_PARAMETER;
    return sgx_unseal_data(data, NULL, NULL, (uint8_t *)secret, &size);
}

sgx_status_t create_report(const sgx_target_info_t *target, const sgx_report_data_t *data,
                           sgx_report_t *report)
{
    return sgx_create_report(target, data, report);
}
