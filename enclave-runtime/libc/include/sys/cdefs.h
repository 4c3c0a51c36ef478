/* Declaration helpers. Applications use these names in their own headers. */
#ifndef _SYS_CDEFS_H_
#define _SYS_CDEFS_H_

#ifdef __cplusplus
#define __BEGIN_DECLS extern "C" {
#define __END_DECLS }
#else
#define __BEGIN_DECLS
#define __END_DECLS
#endif

#define __CONCAT(x, y) x##y
#define __STRING(x) #x
#define __GNUC_PREREQ__(major, minor) \
    (__GNUC__ > (major) || (__GNUC__ == (major) && __GNUC_MINOR__ >= (minor)))
#define __predict_true(condition) __builtin_expect((condition) != 0, 1)
#define __predict_false(condition) __builtin_expect((condition) != 0, 0)

#define _TLIBC_CDECL_
#define _TLIBC_NORETURN_ __attribute__((__noreturn__))
#define _GCC_PRINTF_FORMAT_(format, first) __attribute__((__format__(__printf__, format, first)))

/* The extras always link, but are declared only on request, because many
 * applications declare the same names in their own way. */
#if defined(MOTTE_LIBC_EXTRAS) || defined(_TLIBC_WARN_DEPRECATED_FUNCTIONS_)
#define __TLIBC_EXTRAS
#endif

#endif
