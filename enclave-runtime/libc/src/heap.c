/* Doug Lea's malloc over sbrk. It assumes nothing about the content of fresh
 * pages, which the host chooses: the heap is not measured. */
#include <errno.h>
#include <sgx_spinlock.h>
#include <sgx_trts.h>
#include <stdlib.h>
#include <unistd.h>

#define HAVE_MMAP 0
#define malloc_getpagesize 4096
#define LACKS_FCNTL_H
#define LACKS_SCHED_H
#define LACKS_STRINGS_H
#define LACKS_SYS_PARAM_H

#define USE_LOCKS 2
#define MLOCK_T sgx_spinlock_t
#define INITIAL_LOCK(lock) (*(lock) = SGX_SPINLOCK_INITIALIZER)
#define ACQUIRE_LOCK(lock) sgx_spin_lock(lock)
#define RELEASE_LOCK(lock) sgx_spin_unlock(lock)
static MLOCK_T malloc_global_mutex;

/* Each chunk ends in a secret word, which free checks. dlmalloc would take the
 * secret from the clock. */
#define FOOTERS 1
#define time(unused) secret()

static size_t secret(void)
{
    size_t value;
    if (sgx_read_rand((unsigned char *)&value, sizeof value) != SGX_SUCCESS)
        abort();
    return value;
}

/* Only the functions at the end of this file are visible. */
#define USE_DL_PREFIX
#define DLMALLOC_EXPORT static
#define dlmalloc_usable_size __malloc_usable_size
#undef DEBUG
#undef assert
#define NO_MALLOC_STATS 1
#pragma GCC diagnostic ignored "-Wunused-function" /* dlmalloc_stats stays declared */
#include <dlmalloc.c>

void *malloc(size_t) __attribute__((alias("dlmalloc")));
void *calloc(size_t, size_t) __attribute__((alias("dlcalloc")));
void *realloc(void *, size_t) __attribute__((alias("dlrealloc")));
void free(void *) __attribute__((alias("dlfree")));
void *memalign(size_t, size_t) __attribute__((alias("dlmemalign")));
int posix_memalign(void **, size_t, size_t) __attribute__((alias("dlposix_memalign")));
struct mallinfo mallinfo(void) __attribute__((weak, alias("dlmallinfo")));
size_t malloc_usable_size(void *) __attribute__((weak, alias("__malloc_usable_size")));
