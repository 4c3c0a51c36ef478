/* Threads: locks, thread-local storage, both TCS policies, and an enclave that ends under them. */
#include <pthread.h>
#include <semaphore.h>

#include "harness.h"
#include "tcs_u.h"

enum { TCS_COUNT = 4, TIMES = 2000 };

static sgx_enclave_id_t enclave;
static pthread_barrier_t barrier;
static sem_t waiting;
static _Atomic int destructions;

static pthread_t start(void *(*body)(void *))
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, NULL) == 0);
    return thread;
}

static long finish(pthread_t thread)
{
    void *result;
    CHECK(pthread_join(thread, &result) == 0);
    return (long)result;
}

/* Runs `body` on a thread for each TCS, and `meanwhile` on this one. */
static void on_every_tcs(void *(*body)(void *), void (*meanwhile)(void), long expected)
{
    pthread_t threads[TCS_COUNT];
    for (int index = 0; index < TCS_COUNT; index++)
        threads[index] = start(body);
    if (meanwhile)
        meanwhile();
    for (int index = 0; index < TCS_COUNT; index++)
        CHECK_EQUAL(finish(threads[index]), expected);
}

/* The main thread acts between the two meetings. */
void meet(void)
{
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
}

void destructing(void)
{
    destructions++;
}

void about_to_wait(void)
{
    sem_post(&waiting);
}

static void *count(void *unused)
{
    RESULT_OF(enclave, count_under_lock, TIMES);
    return unused;
}

static void *count_in_own_enclave(void *unused)
{
    const sgx_enclave_id_t own = load_enclave("enclave.signed.so");
    CHECK_EQUAL(RESULT_OF(own, count_under_lock, TIMES), TIMES);
    CHECK_OK(sgx_destroy_enclave(own));
    return unused;
}

static void *second_number(void *unused __attribute__((unused)))
{
    CHECK_EQUAL(RESULT_OF(enclave, next_own_number), 101);
    return (void *)(long)RESULT_OF(enclave, next_own_number);
}

static void *park(void *unused __attribute__((unused)))
{
    return (void *)wait_outside(enclave);
}

static void *stay_bound(void *unused)
{
    count(NULL);
    meet();
    return unused;
}

static void *sleep_inside(void *unused __attribute__((unused)))
{
    return (void *)wait_for_ever(enclave);
}

static void find_no_tcs(void)
{
    int unused;
    pthread_barrier_wait(&barrier);
    CHECK_EQUAL(next_own_number(enclave, &unused), SGX_ERROR_OUT_OF_TCS);
    pthread_barrier_wait(&barrier);
}

static void destroy(void)
{
    pthread_barrier_wait(&barrier);
    CHECK_OK(sgx_destroy_enclave(enclave));
    pthread_barrier_wait(&barrier);
}

static void check_unbound(void)
{
    enclave = load_enclave("enclave.signed.so");
    on_every_tcs(count, NULL, 0);
    CHECK_EQUAL(RESULT_OF(enclave, count_under_lock, 0), TCS_COUNT * TIMES);
    on_every_tcs(second_number, NULL, 101);
    on_every_tcs(park, find_no_tcs, SGX_SUCCESS);
    CHECK_EQUAL(RESULT_OF(enclave, run_own_threads, 5), 0);
    CHECK_OK(sgx_destroy_enclave(enclave));
}

static void check_bound(void)
{
    enclave = load_enclave("bound.signed.so");
    /* A thread that ends gives its TCS back, and the next finds none of its variables. */
    for (int round = 0; round < 3; round++)
        on_every_tcs(second_number, NULL, 103);
    on_every_tcs(stay_bound, find_no_tcs, 0);
    on_every_tcs(park, destroy, SGX_ERROR_ENCLAVE_LOST);
}

static void check_no_destructor_beside_a_call(void)
{
    pthread_barrier_init(&barrier, NULL, 2);
    enclave = load_enclave("enclave.signed.so");
    const pthread_t caller = start(park);
    destroy();
    CHECK_EQUAL(finish(caller), SGX_ERROR_ENCLAVE_LOST);
}

static void check_crash_ends_waits(void)
{
    sgx_status_t status;
    enclave = load_enclave("enclave.signed.so");
    const pthread_t sleeper = start(sleep_inside);
    sem_wait(&waiting);
    STDERR_OF(status = crash(enclave));
    CHECK_EQUAL(status, SGX_ERROR_ENCLAVE_CRASHED);
    CHECK_EQUAL(finish(sleeper), SGX_ERROR_ENCLAVE_CRASHED);
    CHECK_OK(sgx_destroy_enclave(enclave));
}

int main(void)
{
    pthread_barrier_init(&barrier, NULL, TCS_COUNT + 1);
    sem_init(&waiting, 0, 0);
    check_unbound();
    check_bound();
    check_no_destructor_beside_a_call();
    check_crash_ends_waits();
    CHECK_EQUAL(destructions, 1);
    on_every_tcs(count_in_own_enclave, NULL, 0);
    return 0;
}
