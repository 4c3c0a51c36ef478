/* An in-memory SQLite database. Only the rows that a statement selects leave the enclave. */
#include "Enclave_t.h"
#include "sqlite3.h"

static sqlite3 *database;

/* Prints one row as the sqlite3 shell does, with bars between the columns. */
static int send_row(void *unused, int columns, char **values, char **names)
{
    sqlite3_str *row = sqlite3_str_new(database);
    int failed;

    (void)unused;
    (void)names;
    for (int i = 0; i < columns; i++)
        sqlite3_str_appendf(row, "%s%c", values[i], i + 1 < columns ? '|' : '\n');
    failed = sqlite3_str_errcode(row) != SQLITE_OK ||
             print_row(sqlite3_str_value(row), (size_t)sqlite3_str_length(row)) != SGX_SUCCESS;
    sqlite3_free(sqlite3_str_finish(row));
    return failed;
}

enum outcome database_run(const char *sql, int more_follows)
{
    if (!sql)
        return OUTCOME_FAILED;
    if (more_follows && !sqlite3_complete(sql))
        return OUTCOME_INCOMPLETE;
    if ((!database && sqlite3_open(":memory:", &database) != SQLITE_OK) ||
        sqlite3_exec(database, sql, send_row, NULL, NULL) != SQLITE_OK) {
        print_error(sqlite3_errmsg(database));
        return OUTCOME_FAILED;
    }
    return OUTCOME_DONE;
}
