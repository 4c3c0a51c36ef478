#include <pthread.h>
#include <sgx_thread.h>
#include <stdlib.h>

#include "require.h"
#include "tcs_t.h"

static sgx_thread_mutex_t lock = SGX_THREAD_MUTEX_INITIALIZER;
static sgx_thread_cond_t never = SGX_THREAD_COND_INITIALIZER;
static volatile int total;
static __thread int own_number = 100;
static __thread _Alignas(64) int own_step;

__attribute__((destructor)) static void destruct(void)
{
    destructing();
}

int count_under_lock(int times)
{
    while (times--) {
        sgx_thread_mutex_lock(&lock);
        total = total + 1;
        sgx_thread_mutex_unlock(&lock);
    }
    return total;
}

int next_own_number(void)
{
    const volatile uintptr_t address = (uintptr_t)&own_step;
    return address % 64 == 0 ? own_number += ++own_step : -1;
}

void wait_outside(void)
{
    meet();
}

void wait_for_ever(void)
{
    sgx_thread_mutex_lock(&lock);
    about_to_wait();
    for (;;)
        sgx_thread_cond_wait(&never, &lock);
}

static void *own_thread(void *leaves_early)
{
    void *result = (void *)(long)next_own_number();
    if (leaves_early)
        pthread_exit(result);
    return result;
}

int run_own_threads(int rounds)
{
    while (rounds--) {
        pthread_t threads[3];
        for (long index = 0; index < 3; index++)
            REQUIRE(pthread_create(&threads[index], NULL, own_thread, (void *)index) == 0);
        for (int index = 0; index < 3; index++) {
            void *result;
            REQUIRE(pthread_join(threads[index], &result) == 0 && result == (void *)101);
        }
    }
    return 0;
}

void crash(void)
{
    /* Once the lock is free, the other thread is waiting. */
    count_under_lock(1);
    abort();
}
