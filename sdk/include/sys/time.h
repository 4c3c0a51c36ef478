/* The system's <sys/time.h>, for enclaves that are preprocessed against glibc's headers and define
 * gettimeofday themselves. glibc 2.31 changed its second parameter from `struct timezone *` to
 * `void *`; this declaration agrees with a definition of either kind. */
#pragma GCC system_header

#if defined __cplusplus || defined gettimeofday || defined MOTTE_SYS_TIME_H
#include_next <sys/time.h>
#elif __has_include(<gnu/libc-version.h>)
#define MOTTE_SYS_TIME_H
#define gettimeofday motte_glibc_gettimeofday
#include_next <sys/time.h>
#undef gettimeofday

struct timezone;
typedef union __attribute__((transparent_union)) {
    void *any;
    struct timezone *zone;
} motte_timezone_pointer;
extern int gettimeofday(struct timeval *, motte_timezone_pointer) __THROW;
#else
#include_next <sys/time.h>
#endif
