/* Non-local jumps. */
#ifndef _SETJMP_H_
#define _SETJMP_H_

#include <sys/cdefs.h>

typedef long jmp_buf[8];

__BEGIN_DECLS
int setjmp(jmp_buf) __attribute__((__returns_twice__));
_TLIBC_NORETURN_ void longjmp(jmp_buf, int);
__END_DECLS

#endif
