/* app [fill]: a bystander enclave keeps its state while others crash, loop, are killed, and fill
 * the EPC. */
#include <motte_buffer.h>
#include <pthread.h>
#include <signal.h>

#include "harness.h"
#include "mishaps_u.h"

static sgx_enclave_id_t bystander, victim;
static int *started;

static void check_bystander(void)
{
    static int expected;
    CHECK_EQUAL(RESULT_OF(bystander, next_count), ++expected);
}

static void *spin(void *unused)
{
    loop(victim, started);
    return unused;
}

/* Returns once two threads are looping in a new enclave. */
static void start_looping(void)
{
    pthread_t thread;
    victim = load_enclave("enclave.signed.so");
    started = motte_buffer_alloc(victim, sizeof *started);
    *started = 0;
    for (int count = 0; count < 2; count++)
        CHECK(pthread_create(&thread, NULL, spin, NULL) == 0);
    while (__atomic_load_n(started, __ATOMIC_SEQ_CST) < 2)
        usleep(1000);
}

static void be_killed_while_looping(void)
{
    start_looping();
    kill(getpid(), SIGKILL);
}

static void exit_while_looping(void)
{
    start_looping();
    CHECK_OK(sgx_destroy_enclave(victim));
}

static void be_killed_while_loading(void)
{
    ualarm(50000, 0);
    for (;;)
        STDERR_OF(sgx_create_enclave(enclave_path("huge.signed.so"), 1, NULL, NULL, &victim, NULL));
}

static void fill_the_epc(void)
{
    sgx_status_t status;
    const char *path = enclave_path("huge.signed.so");
    const char *message = STDERR_OF(status = sgx_create_enclave(path, 1, NULL, NULL, &victim, NULL));
    CHECK_CONTAINS(message, "(EPC) is full");
    CHECK_EQUAL(status, SGX_ERROR_OUT_OF_EPC);
}

int main(int count, char **arguments __attribute__((unused)))
{
    sgx_status_t status;
    bystander = load_enclave("enclave.signed.so");
    check_bystander();

    victim = load_enclave("enclave.signed.so");
    STDERR_OF(status = crash(victim));
    CHECK_EQUAL(status, SGX_ERROR_STACK_OVERRUN);
    check_bystander();

    CHECK_EQUAL(in_child(be_killed_while_looping), -SIGKILL);
    CHECK_EQUAL(in_child(exit_while_looping), 0);
    CHECK_EQUAL(in_child(be_killed_while_loading), -SIGALRM);
    check_bystander();

    if (count > 1)
        fill_the_epc();
    CHECK_EQUAL(RESULT_OF(load_enclave("enclave.signed.so"), next_count), 1);
    check_bystander();
    return 0;
}
