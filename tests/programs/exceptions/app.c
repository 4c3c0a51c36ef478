/* app [simulation]: exceptions that the enclave handles, and those that crash it. */
#include "exceptions_u.h"
#include "harness.h"

int ask_host(void)
{
    return 100;
}

/* Returns what the user is told. */
static const char *crash(const char *file, int debug, enum mishap mishap, int with_handler,
                         sgx_status_t expected)
{
    sgx_enclave_id_t enclave;
    sgx_status_t status;
    int unused;
    CHECK_OK(sgx_create_enclave(enclave_path(file), debug, NULL, NULL, &enclave, NULL));
    const char *message = STDERR_OF(status = suffer(enclave, mishap, with_handler));
    CHECK_EQUAL(status, expected);
    CHECK_EQUAL(handle_nested(enclave, &unused), SGX_ERROR_ENCLAVE_CRASHED);
    CHECK_OK(sgx_destroy_enclave(enclave));
    return message;
}

static void check_report(enum mishap mishap, int with_handler, const char *cause)
{
    const char *message = crash("enclave.signed.so", 1, mishap, with_handler, SGX_ERROR_ENCLAVE_CRASHED);
    CHECK_CONTAINS(message, cause);
    CHECK_CONTAINS(message, " innermost");
    CHECK_CONTAINS(strstr(message, " innermost"), " suffer+");
}

static void check_crashes(void)
{
    /* No handler can undo an abort. */
    check_report(ABORT, 1, "it called abort");
    check_report(INVALID_OPCODE, 0, "invalid instruction");
    check_report(BREAKPOINT, 0, "breakpoint");
    check_report(NULL_CALL, 0, "0x0, outside the enclave");
    check_report(NULL_WRITE, 0, "bad memory access at 0x0");
    const char *message = crash("enclave.signed.so", 1, OVERFLOW, 1, SGX_ERROR_STACK_OVERRUN);
    CHECK_CONTAINS(message, "<StackMaxSize>");
    CHECK_CONTAINS(message, "deepen+");
    /* Without EXINFO a page fault reaches no handler, and only a debug enclave tells anything. */
    CHECK(*crash("plain.signed.so", 0, NULL_WRITE, 1, SGX_ERROR_ENCLAVE_CRASHED) == '\0');
}

int main(int count, char **arguments __attribute__((unused)))
{
    const sgx_enclave_id_t enclave = load_enclave("enclave.signed.so");
    CHECK_EQUAL(RESULT_OF(enclave, handle_each_kind), 0);
    if (count == 1)
        CHECK_EQUAL(RESULT_OF(enclave, handle_forbidden_instructions), 0);
    CHECK_EQUAL(RESULT_OF(enclave, handle_in_order), 0);
    CHECK_EQUAL(RESULT_OF(enclave, keep_state), 0);
    check_crashes();
    CHECK_EQUAL(RESULT_OF(enclave, handle_nested), 104);
    CHECK_OK(sgx_destroy_enclave(enclave));
    return 0;
}
