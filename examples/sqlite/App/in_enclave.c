/* Connects the shell to a database in an enclave. */
#define _GNU_SOURCE
#include <err.h>
#include <libgen.h>
#include <stdio.h>

#include "Enclave_u.h"
#include "sgx_urts.h"
#include "shell.h"

static sgx_enclave_id_t load_enclave(void)
{
    char *program = realpath("/proc/self/exe", NULL), *path;
    sgx_enclave_id_t enclave;
    sgx_status_t status;

    if (!program || asprintf(&path, "%s/enclave.signed.so", dirname(program)) < 0)
        err(EXIT_FAILURE, "cannot find the enclave");
    status = sgx_create_enclave(path, 0, NULL, NULL, &enclave, NULL);
    if (status != SGX_SUCCESS)
        errx(EXIT_FAILURE, "cannot load %s: status 0x%04x", path, status);
    free(path);
    free(program);
    return enclave;
}

int run_sql(const char *sql, int more_follows)
{
    static sgx_enclave_id_t enclave;
    enum outcome outcome;
    sgx_status_t status;

    if (!enclave)
        enclave = load_enclave();
    status = database_run(enclave, &outcome, sql, more_follows);
    if (status != SGX_SUCCESS)
        errx(EXIT_FAILURE, "the call into the enclave failed: status 0x%04x", status);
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
