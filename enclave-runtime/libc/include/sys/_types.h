/* The types that the other headers are made of. */
#ifndef _SYS__TYPES_H_
#define _SYS__TYPES_H_

#include <sys/cdefs.h>

typedef signed char __int8_t;
typedef short __int16_t;
typedef int __int32_t;
typedef long __int64_t;
typedef unsigned char __uint8_t;
typedef unsigned short __uint16_t;
typedef unsigned int __uint32_t;
typedef unsigned long __uint64_t;
typedef long __intptr_t, __ptrdiff_t, __ssize_t, __intmax_t, __off_t, __time_t, __clock_t;
typedef unsigned long __uintptr_t, __size_t, __uintmax_t;
typedef unsigned int __wint_t;
typedef __builtin_va_list __va_list;

/* The name and size are glibc's, for which the C++ library was compiled. */
typedef struct {
    int __count;
    unsigned int __value;
} __mbstate_t;

#ifndef _SIZE_T_DEFINED_
#define _SIZE_T_DEFINED_
typedef __size_t size_t;
#endif

#if !defined(__cplusplus) && !defined(_WCHAR_T_DEFINED_)
#define _WCHAR_T_DEFINED_
typedef __WCHAR_TYPE__ wchar_t;
#endif

#ifndef NULL
#ifdef __cplusplus
#define NULL 0 /* not __null: applications depend on its type being int */
#else
#define NULL ((void *)0)
#endif
#endif

#endif
