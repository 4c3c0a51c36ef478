#include <stdio.h>

#include "Enclave_t.h"

/* The enclave's memory lasts from one call to the next. */
static unsigned greetings;

unsigned greet(const char *name)
{
    char line[256];

    snprintf(line, sizeof line, "Hello, %s, from inside an enclave!", name ? name : "stranger");
    if (print_line(line) == SGX_SUCCESS)
        greetings++;
    return greetings;
}
