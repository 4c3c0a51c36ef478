/* Blocking for libstdc++: futexes for static initialisers and futures, and once. */
#include <sgx_thread.h>
#include <stdlib.h>

/* Such waits are rare, so all addresses share one queue. */
static sgx_thread_mutex_t lock = SGX_THREAD_MUTEX_INITIALIZER;
static sgx_thread_cond_t changed = SGX_THREAD_COND_INITIALIZER;

static void wait_while(const int *word, int value)
{
    sgx_thread_mutex_lock(&lock);
    while (__atomic_load_n(word, __ATOMIC_ACQUIRE) == value)
        sgx_thread_cond_wait(&changed, &lock);
    sgx_thread_mutex_unlock(&lock);
}

static void wake_all(void)
{
    sgx_thread_mutex_lock(&lock);
    sgx_thread_cond_broadcast(&changed);
    sgx_thread_mutex_unlock(&lock);
}

enum { SYS_FUTEX = 202, FUTEX_WAIT = 0, FUTEX_WAKE = 1 };

long __cxx_syscall(long number, const int *word, int operation, int value, const void *timeout)
{
    if (number == SYS_FUTEX && operation == FUTEX_WAKE)
        wake_all();
    else if (number == SYS_FUTEX && operation == FUTEX_WAIT && !timeout)
        wait_while(word, value);
    else
        abort();
    return 0;
}

enum { NOT_RUN, RUNNING, DONE };

struct attempt {
    int *state;
    int outcome;
};

static void conclude(struct attempt *attempt)
{
    __atomic_store_n(attempt->state, attempt->outcome, __ATOMIC_RELEASE);
    wake_all();
}

/* If the routine throws, the next caller runs it again. */
int __cxx_pthread_once(int *state, void (*routine)(void))
{
    while (__atomic_load_n(state, __ATOMIC_ACQUIRE) != DONE) {
        if (__sync_bool_compare_and_swap(state, NOT_RUN, RUNNING)) {
            __attribute__((cleanup(conclude))) struct attempt attempt = {state, NOT_RUN};
            routine();
            attempt.outcome = DONE;
        }
        wait_while(state, RUNNING);
    }
    return 0;
}
