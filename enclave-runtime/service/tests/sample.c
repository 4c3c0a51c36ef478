/* Sealed data of version 0 must open for ever, and sealing must still make those very bytes. The
 * machine is a stand-in with a fixed identity, fixed "random" bytes, and a key that is the CMAC of
 * the request under a key of zeros. */
#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "motte_runtime.h"
#include "sgx_trts.h"
#include "sgx_tseal.h"
#include "sgx_utils.h"

const uint32_t *motte_cpu_features(void)
{
    static const uint32_t none[4];
    return none;
}

int sgx_is_within_enclave(const void *start, size_t size)
{
    return start && size;
}

int sgx_is_outside_enclave(const void *start, size_t size)
{
    return !sgx_is_within_enclave(start, size);
}

sgx_status_t sgx_read_rand(unsigned char *bytes, size_t size)
{
    memset(bytes, 0x5a, size);
    return SGX_SUCCESS;
}

const sgx_report_t *sgx_self_report(void)
{
    static const sgx_report_t report = {.body = {.cpu_svn = {{3}}, .isv_svn = 7}};
    return &report;
}

sgx_status_t sgx_get_key(const sgx_key_request_t *request, sgx_key_128bit_t *key)
{
    static const sgx_key_128bit_t zeros;
    return sgx_rijndael128_cmac_msg(&zeros, (const uint8_t *)request, sizeof *request, key);
}

int main(void)
{
    _Alignas(8) uint8_t sample[1024], again[1024];
    uint32_t size = fread(sample, 1, sizeof sample, stdin);
    uint8_t label[64], text[64];
    uint32_t label_size = sizeof label, text_size = sizeof text;
    assert(sgx_unseal_data((void *)sample, label, &label_size, text, &text_size) == SGX_SUCCESS);
    assert(label_size == 5 && !memcmp(label, "label", 5));
    assert(text_size == 20 && !memcmp(text, "sealed by version 0.", 20));
    assert(sgx_seal_data(label_size, label, text_size, text, size, (void *)again) == SGX_SUCCESS);
    assert(!memcmp(sample, again, size));
    puts("the sample of sealed data opens");
    return 0;
}
