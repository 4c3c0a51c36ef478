/* The compiler's intrinsics. Add its include folder: -I$(gcc -print-file-name=include). */
#ifndef _SGX_INTRIN_H_
#define _SGX_INTRIN_H_

#include <x86intrin.h>

#endif
