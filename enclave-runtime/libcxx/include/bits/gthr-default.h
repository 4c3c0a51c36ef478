// The library's thread interface, bound to sgx_thread. It declares no pthread
// name: applications define those themselves. The types have glibc's sizes,
// because the compiled library embeds them.
#ifndef _GLIBCXX_GCC_GTHR_MOTTE_H
#define _GLIBCXX_GCC_GTHR_MOTTE_H

#define __GTHREADS 1
#define __GTHREADS_CXX0X 1
#define __GTHREAD_HAS_COND 1

typedef unsigned long __gthread_t;
typedef int __gthread_key_t;
typedef int __gthread_once_t;

// Laid out as sgx_thread_mutex_t.
typedef struct {
    unsigned long __count;
    unsigned int __kind;
    unsigned int __state[7];
} __gthread_mutex_t, __gthread_recursive_mutex_t;

typedef struct {
    unsigned long __state[6];
} __gthread_cond_t;

typedef struct {
    long tv_sec, tv_nsec;
} __gthread_time_t;

#define __GTHREAD_ONCE_INIT 0
#define __GTHREAD_MUTEX_INIT {0, 1, {0}}
#define __GTHREAD_RECURSIVE_MUTEX_INIT {0, 2, {0}}
#define __GTHREAD_COND_INIT {{0}}

extern "C" {
inline int __gthread_active_p() { return 1; }
inline int __gthread_equal(__gthread_t __a, __gthread_t __b) { return __a == __b; }
inline int __gthread_yield() { return __builtin_ia32_pause(), 0; }

__gthread_t __gthread_self() __asm__("pthread_self");
int __gthread_once(__gthread_once_t *, void (*)()) __asm__("__cxx_pthread_once");

int __gthread_key_create(__gthread_key_t *, void (*)(void *)) __asm__("motte_key_create");
int __gthread_key_delete(__gthread_key_t) __asm__("motte_key_delete");
void *__gthread_getspecific(__gthread_key_t) __asm__("motte_key_get");
int __gthread_setspecific(__gthread_key_t, const void *) __asm__("motte_key_set");

int __gthread_mutex_lock(__gthread_mutex_t *) __asm__("motte_mutex_lock");
int __gthread_mutex_trylock(__gthread_mutex_t *) __asm__("motte_mutex_trylock");
int __gthread_mutex_unlock(__gthread_mutex_t *) __asm__("motte_mutex_unlock");
inline int __gthread_mutex_destroy(__gthread_mutex_t *) { return 0; }

int __gthread_cond_wait(__gthread_cond_t *, __gthread_mutex_t *) __asm__("sgx_thread_cond_wait");
int __gthread_cond_signal(__gthread_cond_t *) __asm__("sgx_thread_cond_signal");
int __gthread_cond_broadcast(__gthread_cond_t *) __asm__("sgx_thread_cond_broadcast");
inline int __gthread_cond_destroy(__gthread_cond_t *) { return 0; }

// Without a clock there are no timed waits. These are defined nowhere.
int __gthread_mutex_timedlock(__gthread_mutex_t *, const __gthread_time_t *);
int __gthread_cond_timedwait(__gthread_cond_t *, __gthread_mutex_t *, const __gthread_time_t *);
}

#define __gthread_recursive_mutex_lock __gthread_mutex_lock
#define __gthread_recursive_mutex_trylock __gthread_mutex_trylock
#define __gthread_recursive_mutex_timedlock __gthread_mutex_timedlock
#define __gthread_recursive_mutex_unlock __gthread_mutex_unlock
#define __gthread_recursive_mutex_destroy __gthread_mutex_destroy
#define __gthread_cond_wait_recursive __gthread_cond_wait

#endif
