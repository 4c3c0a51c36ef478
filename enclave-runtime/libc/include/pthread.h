/* The POSIX threads of libsgx_pthread.a. Import sgx_pthread.edl to create threads. */
#ifndef _PTHREAD_H_
#define _PTHREAD_H_

#include <sgx_thread.h>

typedef struct _pthread *pthread_t;
typedef struct _pthread_attr *pthread_attr_t;
typedef int pthread_key_t;
typedef sgx_thread_mutex_t pthread_mutex_t;
typedef sgx_thread_mutexattr_t pthread_mutexattr_t;
typedef sgx_thread_cond_t pthread_cond_t;
typedef sgx_thread_condattr_t pthread_condattr_t;
typedef sgx_thread_rwlock_t pthread_rwlock_t;
typedef sgx_thread_rwlockattr_t pthread_rwlockattr_t;

typedef struct _pthread_once_t {
    int state;
    pthread_mutex_t mutex;
} pthread_once_t;

#define PTHREAD_NEEDS_INIT 0
#define PTHREAD_DONE_INIT 1

#define PTHREAD_MUTEX_INITIALIZER SGX_THREAD_MUTEX_INITIALIZER
#define PTHREAD_COND_INITIALIZER SGX_THREAD_COND_INITIALIZER
#define PTHREAD_RWLOCK_INITIALIZER SGX_THREAD_LOCK_INITIALIZER
#define PTHREAD_ONCE_INIT {PTHREAD_NEEDS_INIT, PTHREAD_MUTEX_INITIALIZER}

#ifdef __cplusplus
extern "C" {
#endif

/* A new thread needs a free TCS, or the result is EAGAIN. Attributes are ignored. */
int pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int pthread_join(pthread_t, void **);
/* Ends the thread, or the ECALL that calls it, without unwinding the stack. */
void pthread_exit(void *) __attribute__((__noreturn__));
pthread_t pthread_self(void);
int pthread_equal(pthread_t, pthread_t);
int pthread_once(pthread_once_t *, void (*)(void));

int pthread_key_create(pthread_key_t *, void (*)(void *));
int pthread_key_delete(pthread_key_t);
void *pthread_getspecific(pthread_key_t);
int pthread_setspecific(pthread_key_t, const void *);

int pthread_mutex_init(pthread_mutex_t *, const pthread_mutexattr_t *);
int pthread_mutex_destroy(pthread_mutex_t *);
int pthread_mutex_lock(pthread_mutex_t *);
int pthread_mutex_trylock(pthread_mutex_t *);
int pthread_mutex_unlock(pthread_mutex_t *);

int pthread_cond_init(pthread_cond_t *, const pthread_condattr_t *);
int pthread_cond_destroy(pthread_cond_t *);
int pthread_cond_wait(pthread_cond_t *, pthread_mutex_t *);
int pthread_cond_signal(pthread_cond_t *);
int pthread_cond_broadcast(pthread_cond_t *);

int pthread_rwlock_init(pthread_rwlock_t *, const pthread_rwlockattr_t *);
int pthread_rwlock_destroy(pthread_rwlock_t *);
int pthread_rwlock_rdlock(pthread_rwlock_t *);
int pthread_rwlock_tryrdlock(pthread_rwlock_t *);
int pthread_rwlock_wrlock(pthread_rwlock_t *);
int pthread_rwlock_trywrlock(pthread_rwlock_t *);
int pthread_rwlock_unlock(pthread_rwlock_t *);

#ifdef __cplusplus
}
#endif

#endif
