/* Connects the shell to the same database code with no enclave: its OCALLs are plain calls. */
#include <sys/random.h>

#include "Enclave_t.h"
#include "sgx_trts.h"
#include "shell.h"

int run_sql(const char *sql, int more_follows)
{
    return database_run(sql, more_follows);
}

sgx_status_t print_row(const char *row, size_t length)
{
    shell_print_row(row, length);
    return SGX_SUCCESS;
}

sgx_status_t print_error(const char *message)
{
    shell_print_error(message);
    return SGX_SUCCESS;
}

sgx_status_t unix_milliseconds(int64_t *now)
{
    *now = shell_unix_milliseconds();
    return SGX_SUCCESS;
}

sgx_status_t sgx_read_rand(unsigned char *bytes, size_t size)
{
    return getrandom(bytes, size, 0) == (ssize_t)size ? SGX_SUCCESS : SGX_ERROR_UNEXPECTED;
}
