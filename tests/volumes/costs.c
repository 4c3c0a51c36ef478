/* Usage: costs FOLDER write|read MEBIBYTES. Prints the nanoseconds that operations take in that folder. */
#include "../linux-programs/check.h"

enum { CHUNK = 16 * PAGE, COMMITS = 1000, FILES_PER_MEBIBYTE = 100 };

static int64_t start;

static void report(const char *what, long count)
{
    const int64_t end = now(CLOCK_MONOTONIC);
    printf("%s=%ld ", what, (long)(end - start) / count);
    start = end;
}

int main(int count, char **arguments)
{
    CHECK(count == 4 && chdir(arguments[1]) == 0);
    const long size = atol(arguments[3]) << 20, files = atol(arguments[3]) * FILES_PER_MEBIBYTE;
    const int writes = !strcmp(arguments[2], "write"), file = open("large", O_RDWR | O_CREAT, 0600);
    static char data[CHUNK];
    char name[32];

    start = now(CLOCK_MONOTONIC);
    for (long done = 0; done < size; done += CHUNK)
        CHECK((writes ? write(file, data, CHUNK) : read(file, data, CHUNK)) == CHUNK);
    CHECK(fsync(file) == 0);
    report(writes ? "write-page" : "read-page", size / PAGE);

    for (long index = 0; index < files; index++) {
        snprintf(name, sizeof name, "%ld", index);
        const int small = open(name, O_RDWR | O_CREAT, 0600);
        CHECK((writes ? write(small, data, 100) : read(small, data, 100)) == 100 && close(small) == 0);
    }
    CHECK(syncfs(file) == 0);
    report(writes ? "create-file" : "read-file", files);

    /* As PostgreSQL writes its log. */
    for (long index = 0; writes && index < COMMITS; index++)
        CHECK(pwrite(file, data, 2 * PAGE, index / 8 * 2 * PAGE) == 2 * PAGE && fdatasync(file) == 0);
    if (writes)
        report("commit", COMMITS);
    return 0;
}
