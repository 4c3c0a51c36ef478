/* POSIX names for what libsgx_tstdc.a implements. */
#include "keys.h"
#include <pthread.h>

#define FORWARD(name, parameters, ...)            \
    int pthread_##name parameters                 \
    {                                             \
        return sgx_thread_##name(__VA_ARGS__);    \
    }

FORWARD(mutex_init, (pthread_mutex_t *mutex, const pthread_mutexattr_t *attributes), mutex, attributes)
FORWARD(mutex_destroy, (pthread_mutex_t *mutex), mutex)
FORWARD(mutex_lock, (pthread_mutex_t *mutex), mutex)
FORWARD(mutex_trylock, (pthread_mutex_t *mutex), mutex)
FORWARD(mutex_unlock, (pthread_mutex_t *mutex), mutex)

FORWARD(cond_init, (pthread_cond_t *cond, const pthread_condattr_t *attributes), cond, attributes)
FORWARD(cond_wait, (pthread_cond_t *cond, pthread_mutex_t *mutex), cond, mutex)
FORWARD(cond_destroy, (pthread_cond_t *cond), cond)
FORWARD(cond_signal, (pthread_cond_t *cond), cond)
FORWARD(cond_broadcast, (pthread_cond_t *cond), cond)

FORWARD(rwlock_init, (pthread_rwlock_t *rwlock, const pthread_rwlockattr_t *attributes), rwlock, attributes)
FORWARD(rwlock_destroy, (pthread_rwlock_t *rwlock), rwlock)
FORWARD(rwlock_rdlock, (pthread_rwlock_t *rwlock), rwlock)
FORWARD(rwlock_tryrdlock, (pthread_rwlock_t *rwlock), rwlock)
FORWARD(rwlock_wrlock, (pthread_rwlock_t *rwlock), rwlock)
FORWARD(rwlock_trywrlock, (pthread_rwlock_t *rwlock), rwlock)
FORWARD(rwlock_unlock, (pthread_rwlock_t *rwlock), rwlock)

int pthread_key_create(pthread_key_t *key, void (*destructor)(void *))
{
    return motte_key_create(key, destructor);
}

int pthread_key_delete(pthread_key_t key)
{
    return motte_key_delete(key);
}

void *pthread_getspecific(pthread_key_t key)
{
    return motte_key_get(key);
}

int pthread_setspecific(pthread_key_t key, const void *value)
{
    return motte_key_set(key, value);
}
