#include <string>
#include <vector>

#include "Enclave_t.h"

namespace {
// The enclave's memory lasts from one call to the next.
std::vector<std::string> greeted;
} // namespace

// An exception must not leave an ECALL: it would end the enclave.
unsigned greet(const char *name)
try {
    greeted.emplace_back(name ? name : "stranger");
    const std::string line = "Hello, " + greeted.back() + ", from inside an enclave!";
    if (print_line(line.c_str()) != SGX_SUCCESS)
        greeted.pop_back();
    return static_cast<unsigned>(greeted.size());
} catch (const std::bad_alloc &) {
    return 0;
}
