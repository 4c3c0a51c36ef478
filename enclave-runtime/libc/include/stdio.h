/* Formatting into memory. FILE and printf are left for applications to define. */
#ifndef _STDIO_H_
#define _STDIO_H_

#include <stdarg.h>
#include <sys/_types.h>

#define BUFSIZ 8192
#define EOF (-1)

__BEGIN_DECLS
int snprintf(char *, size_t, const char *, ...) _GCC_PRINTF_FORMAT_(3, 4);
int vsnprintf(char *, size_t, const char *, __va_list) _GCC_PRINTF_FORMAT_(3, 0);

#ifdef __TLIBC_EXTRAS
int sprintf(char *, const char *, ...) _GCC_PRINTF_FORMAT_(2, 3);
int vsprintf(char *, const char *, __va_list) _GCC_PRINTF_FORMAT_(2, 0);
int sscanf(const char *, const char *, ...);
int vsscanf(const char *, const char *, __va_list);
#endif
__END_DECLS

#endif
