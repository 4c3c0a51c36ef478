/* The little of POSIX that needs no operating system. */
#ifndef _UNISTD_H_
#define _UNISTD_H_

#include <sys/types.h>

__BEGIN_DECLS
int getpagesize(void);
void *sbrk(intptr_t);
__END_DECLS

#endif
