/* The trusted C++ library. */
#include "check_failed.h"
#include "cxx_u.h"

static int destroyed;

void object_destroyed(void)
{
    destroyed++;
}

int main(void)
{
    sgx_enclave_id_t enclave = load_enclave("enclave.signed.so");
    CHECK_OK(test_language(enclave));
    CHECK_OK(test_library(enclave));
    CHECK_EQUAL(destroyed, 0);
    CHECK_OK(sgx_destroy_enclave(enclave));
    CHECK_EQUAL(destroyed, 2);

    enclave = load_enclave("enclave.signed.so");
    CHECK_EQUAL(throw_out_of_the_enclave(enclave), SGX_ERROR_ENCLAVE_CRASHED);
    CHECK_OK(sgx_destroy_enclave(enclave));
}
