/* Assertions. Each inclusion looks at NDEBUG again, so there is no guard. */
#include <sys/cdefs.h>

#undef assert
#ifdef NDEBUG
#define assert(condition) ((void)0)
#else
#define assert(condition) \
    ((condition) ? (void)0 : __assert(__FILE__, __LINE__, __func__, #condition))
#endif

#ifndef _ASSERT_H_DECLS
#define _ASSERT_H_DECLS
__BEGIN_DECLS
_TLIBC_NORETURN_ void __assert(const char *, int, const char *, const char *);
__END_DECLS
#endif
