#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "Enclave_u.h"
#include "sgx_urts.h"

void print_line(const char *line)
{
    puts(line);
}

static void check(sgx_status_t status, const char *step)
{
    if (status != SGX_SUCCESS) {
        fprintf(stderr, "%s failed with status 0x%04x (see sgx_error.h)\n", step, status);
        exit(EXIT_FAILURE);
    }
}

/* The signed enclave lies beside this program. */
static sgx_enclave_id_t load_enclave(void)
{
    char program[PATH_MAX] = "", path[PATH_MAX + 32];
    sgx_enclave_id_t enclave;

    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0)
        perror("/proc/self/exe");
    snprintf(path, sizeof path, "%s/enclave.signed.so", dirname(program));
    check(sgx_create_enclave(path, SGX_DEBUG_FLAG, NULL, NULL, &enclave, NULL), "Loading");
    return enclave;
}

int main(int argc, char **argv)
{
    sgx_enclave_id_t enclave = load_enclave();
    unsigned greetings;

    check(greet(enclave, &greetings, argc > 1 ? argv[1] : "world"), "The ECALL");
    for (int i = 2; i < argc; i++)
        check(greet(enclave, &greetings, argv[i]), "The ECALL");
    printf("Greetings counted by the enclave: %u\n", greetings);
    check(sgx_destroy_enclave(enclave), "Unloading");
    return EXIT_SUCCESS;
}
