/* Usage: app [EXPRESSION]...  Enclave/parser.c describes the language. */
#include <inttypes.h>

#include "../../enclave_beside.h"
#include "Enclave_u.h"
#include "sgx_trts_exception.h"

static const char *fault_name(int64_t vector)
{
    switch (vector) {
    case SGX_EXCEPTION_VECTOR_DE:
        return "a division error";
    case SGX_EXCEPTION_VECTOR_UD:
        return "a forbidden instruction";
    case SGX_EXCEPTION_VECTOR_PF:
        return "a page fault";
    default:
        return "an exception";
    }
}

static void show(sgx_enclave_id_t enclave, const char *request)
{
    struct reply reply;
    sgx_status_t status;

    check(evaluate(enclave, &status, request, &reply), "the ECALL");
    check(status, "the sandbox, which needs the monitor and mode p,");
    printf("%.40s: ", request);
    if (reply.ending == ENDING_ANSWER)
        printf("%" PRId64, reply.value);
    else if (reply.ending == ENDING_FAULT)
        printf("stopped by %s", fault_name(reply.value));
    else
        printf(reply.ending == ENDING_BAD_SYNTAX ? "bad syntax" : "system call refused");
    printf(" (reset %" PRIu32 " of %" PRIu32 " pages)\n", reply.pages_reset, reply.pages);
}

int main(int argc, char **argv)
{
    static const char *const tour[] = {"6 * (3 + 4)", "1 / 0", "@s", "!s", "k", "@o"};
    sgx_enclave_id_t enclave = load_enclave();

    for (size_t i = 0; argc == 1 && i < sizeof tour / sizeof *tour; i++)
        show(enclave, tour[i]);
    for (int i = 1; i < argc; i++)
        show(enclave, argv[i]);
    return EXIT_SUCCESS;
}
