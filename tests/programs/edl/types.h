/* Types that the EDL file knows only by name. */
#ifndef TYPES_H
#define TYPES_H

#include <stdint.h>

typedef uint32_t *words_t;
typedef const void *bytes_t;
typedef int triple_t[3];

/* What an enclave fills padding with, so that the host can look for it. */
#define POISON 0xa5

#endif
