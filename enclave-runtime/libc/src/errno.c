#include <errno.h>

static __thread int error_number;

int *__errno(void)
{
    return &error_number;
}

/* The names used by objects compiled for glibc, and inside musl. */
int *__errno_location(void) __attribute__((alias("__errno"), const));
int *__musl____errno_location(void) __attribute__((alias("__errno"), const));
