/* Integer types of known width. */
#ifndef _STDINT_H_
#define _STDINT_H_

#include <sys/_types.h>
#include <sys/stdint.h>

#endif
