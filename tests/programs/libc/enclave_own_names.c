/* Applications give libc's names other meanings. The library must neither clash
 * with these nor call them. */
#include "enclave_check.h"
#include "libc_t.h"
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>

#pragma GCC diagnostic ignored "-Wbuiltin-declaration-mismatch"

typedef int FILE, pid_t, locale_t;
struct timespec {
    char own;
};
enum { SEEK_SET, PATH_MAX, stdin, stdout, stderr };

static int calls;

#define OWN(name)    \
    void name(void); \
    void name(void)  \
    {                \
        calls++;     \
    }

OWN(printf) OWN(fprintf) OWN(vfprintf) OWN(fwrite) OWN(puts) OWN(open) OWN(read) OWN(write) OWN(close)
OWN(time) OWN(clock) OWN(localtime) OWN(gmtime_r) OWN(timegm) OWN(nl_langinfo) OWN(getenv) OWN(exit)
OWN(rand) OWN(strchrnul) OWN(memrchr) OWN(mmap) OWN(syscall) OWN(__errno_location)

/* A standard function may be replaced, even where its neighbours are used. */
long strtol(const char *text, char **end, int base)
{
    (void)text, (void)end, (void)base;
    return 77;
}

void test_own_names(void)
{
    char text[32];
    const char *volatile input = "12/34";
    struct tm day = {.tm_year = 70, .tm_mday = 2};
    CHECK(snprintf(text, sizeof text, "%s %.1f", input, 1.5) == 9 && mktime(&day) == 86400);
    CHECK(strchr(input, '/') == input + 2 && strrchr(input, '4') == input + 4);
    CHECK(strptime("May", "%b", &day) && strtoul(input, NULL, 10) == 12 && strtol(input, NULL, 10) == 77);
    CHECK(calls == 0);
}
