/* Ranges of the integer types. */
#ifndef _LIMITS_H_
#define _LIMITS_H_

#include <sys/limits.h>

#endif
