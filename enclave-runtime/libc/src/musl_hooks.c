/* What musl's string formatting expects from the parts of musl that are left out. */
#include <stdlib.h>

const char __musl___utc[] = "UTC";

/* Messages are not translated. */
const char *__musl___lctrans(const char *message, const void *catalogue)
{
    (void)catalogue;
    return message;
}

/* The only streams are snprintf's and sscanf's, which ask for no lock and are
 * not flushed at exit. Their code merely refers to these functions. */
static void unreachable(void)
{
    abort();
}

void __musl___lockfile(void) __attribute__((alias("unreachable")));
void __musl___unlockfile(void) __attribute__((alias("unreachable")));
void __musl___stdio_exit_needed(void) __attribute__((alias("unreachable")));
