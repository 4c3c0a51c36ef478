/* Between the shell and its database, which is either in an enclave or in the process. */
#ifndef SHELL_H
#define SHELL_H

#include <stddef.h>
#include <stdint.h>

/* Returns an `enum outcome`, as database_run in Enclave.edl does. */
int run_sql(const char *sql, int more_follows);

void shell_print_row(const char *row, size_t length);
void shell_print_error(const char *message);
int64_t shell_unix_milliseconds(void);

#endif
