/* Connects the shell to a database in an enclave. */
#include "../../enclave_beside.h"
#include "Enclave_u.h"
#include "shell.h"

int run_sql(const char *sql, int more_follows)
{
    static sgx_enclave_id_t enclave;
    enum outcome outcome;

    if (!enclave)
        enclave = load_enclave();
    check(database_run(enclave, &outcome, sql, more_follows), "the ECALL");
    return outcome;
}

void print_row(const char *row, size_t length)
{
    shell_print_row(row, length);
}

void print_error(const char *message)
{
    shell_print_error(message);
}

int64_t unix_milliseconds(void)
{
    return shell_unix_milliseconds();
}
