#include <assert.h>
#include <stdlib.h>

/* An enclave has nowhere to print; a debugger shows the arguments. */
void __assert(const char *file, int line, const char *function, const char *condition)
{
    (void)file, (void)line, (void)function, (void)condition;
    abort();
}
