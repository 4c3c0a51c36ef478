/* Error numbers, which are those of Linux. */
#ifndef _ERRNO_H_
#define _ERRNO_H_

#include <sys/_errno.h>
#include <sys/cdefs.h>

__BEGIN_DECLS
int *__errno(void) __attribute__((__const__));
__END_DECLS

#ifndef errno
#define errno (*__errno())
#endif

#endif
