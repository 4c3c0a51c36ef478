/* Common definitions. */
#ifndef _STDDEF_H_
#define _STDDEF_H_

#include <sys/_types.h>

typedef __ptrdiff_t ptrdiff_t;

#if __STDC_VERSION__ + 0 >= 201112L || __cplusplus + 0 >= 201103L
#if !defined(_GCC_MAX_ALIGN_T) && !defined(__CLANG_MAX_ALIGN_T_DEFINED)
#define _GCC_MAX_ALIGN_T
#define __CLANG_MAX_ALIGN_T_DEFINED
typedef struct {
    long long __widest_integer;
    long double __widest_real;
} max_align_t;
#endif
#endif

#if __cplusplus + 0 >= 201103L
typedef decltype(nullptr) nullptr_t;
#endif

#ifndef offsetof
#define offsetof(type, member) __builtin_offsetof(type, member)
#endif

#endif
