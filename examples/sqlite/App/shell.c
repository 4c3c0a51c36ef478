/*
 * Usage: sqlite-enclave [SQL | -]...
 * Runs each argument in turn. `-`, or no argument, reads standard input. Stops at the first error.
 */
#include "shell.h"

#include <err.h>
#include <stdio.h>
#include <time.h>

#include "Enclave_u.h"

void shell_print_row(const char *row, size_t length)
{
    fwrite(row, 1, length, stdout);
}

void shell_print_error(const char *message)
{
    fflush(stdout);
    fprintf(stderr, "SQL error: %s\n", message);
}

int64_t shell_unix_milliseconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Returns whether the statements ran. */
static int run(const char *sql, int more_follows)
{
    int outcome = run_sql(sql, more_follows);

    if (fflush(stdout) != 0 || ferror(stdout))
        err(EXIT_FAILURE, "cannot write the results");
    if (outcome == OUTCOME_FAILED)
        exit(EXIT_FAILURE);
    return outcome == OUTCOME_DONE;
}

/* Runs each statement as soon as the line that ends it arrives. */
static void run_input(void)
{
    char *line = NULL, *pending = NULL;
    size_t capacity = 0, length = 0;
    ssize_t added;

    while ((added = getline(&line, &capacity, stdin)) > 0) {
        if (strlen(line) != (size_t)added)
            errx(EXIT_FAILURE, "the input holds a zero byte; save it as UTF-8");
        pending = realloc(pending, length + (size_t)added + 1);
        if (!pending)
            err(EXIT_FAILURE, "cannot hold the statement");
        strcpy(pending + length, line);
        length += (size_t)added;
        if (strchr(line, ';') && run(pending, 1))
            length = 0;
    }
    if (ferror(stdin))
        err(EXIT_FAILURE, "cannot read the input");
    if (length > 0)
        run(pending, 0);
    free(pending);
    free(line);
}

int main(int argc, char **argv)
{
    if (argc == 1)
        run_input();
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "-") == 0)
            run_input();
        else
            run(argv[i], 0);
    }
    return EXIT_SUCCESS;
}
