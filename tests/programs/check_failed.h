/* The application's side of enclave_check.h. Include it once. */
#include "harness.h"

void check_failed(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: failed in the enclave: %s\n", file, line, condition);
    _exit(1);
}
