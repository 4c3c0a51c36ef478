// std::random_device on sgx_read_rand, whatever its token. libstdc++'s runs CPUID.
#include <random>
#include <sgx_trts.h>

void std::random_device::_M_init(const std::string &) {}
void std::random_device::_M_init(const char *, size_t) {}
void std::random_device::_M_fini() {}

std::random_device::result_type std::random_device::_M_getval()
{
    result_type value;
    if (sgx_read_rand(reinterpret_cast<unsigned char *>(&value), sizeof value) != SGX_SUCCESS)
        throw std::runtime_error("random_device: sgx_read_rand failed");
    return value;
}

double std::random_device::_M_getentropy() const noexcept
{
    return std::numeric_limits<result_type>::digits;
}

int std::__shuffle_rand()
{
    return random_device()() & RAND_MAX;
}
