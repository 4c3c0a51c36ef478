#include <filesystem>
#include <iostream>
#include <vector>

#include "Enclave_u.h"
#include "sgx_urts.h"

namespace {

void check(sgx_status_t status)
{
    if (status != SGX_SUCCESS)
        throw status;
}

class Enclave {
public:
    explicit Enclave(const std::filesystem::path &file)
    {
        check(sgx_create_enclave(file.c_str(), SGX_DEBUG_FLAG, nullptr, nullptr, &id_, nullptr));
    }
    Enclave(const Enclave &) = delete;
    Enclave &operator=(const Enclave &) = delete;
    ~Enclave() { sgx_destroy_enclave(id_); }

    unsigned greet(const char *name)
    {
        unsigned greetings = 0;
        check(::greet(id_, &greetings, name));
        return greetings;
    }

private:
    sgx_enclave_id_t id_ = 0;
};

} // namespace

void print_line(const char *line)
{
    std::cout << line << '\n';
}

int main(int argc, char **argv)
try {
    const auto folder = std::filesystem::canonical("/proc/self/exe").parent_path();
    Enclave enclave(folder / "enclave.signed.so");
    std::vector<const char *> names(argv + 1, argv + argc);
    unsigned greetings = 0;

    if (names.empty())
        names.push_back("world");
    for (const char *name : names)
        greetings = enclave.greet(name);
    std::cout << "Greetings counted by the enclave: " << greetings << '\n';
} catch (sgx_status_t status) {
    std::cerr << "Failed with status 0x" << std::hex << status << " (see sgx_error.h)\n";
    return EXIT_FAILURE;
}
