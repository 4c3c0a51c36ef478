/* Strings and blocks of memory. */
#ifndef _STRING_H_
#define _STRING_H_

#include <sys/_types.h>

#ifndef _ERRNO_T_DEFINED
#define _ERRNO_T_DEFINED
typedef int errno_t;
#endif

__BEGIN_DECLS
void *memchr(const void *, int, size_t);
int memcmp(const void *, const void *, size_t);
void *memcpy(void *, const void *, size_t);
void *memmove(void *, const void *, size_t);
void *mempcpy(void *, const void *, size_t);
void *memset(void *, int, size_t);

/* Never optimised away. */
errno_t memset_s(void *, size_t, int, size_t);
/* 1 if equal, else 0, in a time that depends only on the length. */
int consttime_memequal(const void *, const void *, size_t);

/* Other names for the functions above. They add no side-channel defence. */
void *memcpy_nochecks(void *, const void *, size_t);
void *memcpy_verw(void *, const void *, size_t);
void *memmove_verw(void *, const void *, size_t);
void *memset_verw(void *, int, size_t);
errno_t memset_verw_s(void *, size_t, int, size_t);

char *stpncpy(char *, const char *, size_t);
int strcasecmp(const char *, const char *);
char *strchr(const char *, int);
int strcmp(const char *, const char *);
int strcoll(const char *, const char *);
size_t strcspn(const char *, const char *);
char *strerror(int);
int strerror_r(int, char *, size_t);
size_t strlcpy(char *, const char *, size_t);
size_t strlen(const char *);
int strncasecmp(const char *, const char *, size_t);
char *strncat(char *, const char *, size_t);
int strncmp(const char *, const char *, size_t);
char *strncpy(char *, const char *, size_t);
char *strndup(const char *, size_t);
size_t strnlen(const char *, size_t);
char *strpbrk(const char *, const char *);
char *strrchr(const char *, int);
size_t strspn(const char *, const char *);
char *strstr(const char *, const char *);
char *strtok(char *, const char *);
char *strtok_r(char *, const char *, char **);
size_t strxfrm(char *, const char *, size_t);

int bcmp(const void *, const void *, size_t);
void bcopy(const void *, void *, size_t);
void bzero(void *, size_t);
char *index(const char *, int);
char *rindex(const char *, int);
int ffs(int);
int ffsl(long);
int ffsll(long long);

#ifdef __TLIBC_EXTRAS
void *memmem(const void *, size_t, const void *, size_t);
void *memrchr(const void *, int, size_t);
char *stpcpy(char *, const char *);
char *strcat(char *, const char *);
char *strchrnul(const char *, int);
char *strcpy(char *, const char *);
char *strdup(const char *);
size_t strlcat(char *, const char *, size_t);
char *strsep(char **, const char *);
#endif
__END_DECLS

#endif
