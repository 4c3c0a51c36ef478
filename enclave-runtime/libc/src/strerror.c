#include "musl.h"
#include <string.h>

char *strerror(int error)
{
    return __musl_strerror_l(error, C_LOCALE);
}
