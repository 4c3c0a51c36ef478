/* app [simulation]: the runtime in a process that forks, handles signals, and loads bad files. */
#include <motte_buffer.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>

#include "harness.h"
#include "process_u.h"

static sgx_enclave_id_t enclave;
static int is_simulation, destructions;
static pid_t forked;

void destructing(void)
{
    destructions++;
}

void fork_here(void)
{
    forked = fork();
}

/* Faults outside the enclave. Each of these runs in a process that has no enclave yet. */

static void on_overflow(int signal, siginfo_t *info, void *context __attribute__((unused)))
{
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    _exit(signal == SIGSEGV && info->si_addr && sigismember(&blocked, SIGUSR2) &&
                  sigismember(&blocked, SIGSEGV) && !sigismember(&blocked, SIGUSR1) ? 42 : 1);
}

static void overflow_own_stack(void)
{
    static char stack[1 << 16];
    const stack_t alternate = {.ss_sp = stack, .ss_size = sizeof stack};
    struct sigaction action = {.sa_sigaction = on_overflow, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaddset(&action.sa_mask, SIGUSR2);
    CHECK(sigaltstack(&alternate, NULL) == 0 && sigaction(SIGSEGV, &action, NULL) == 0);
    CHECK(setrlimit(RLIMIT_STACK, &(struct rlimit){1 << 20, 1 << 20}) == 0);
    RESULT_OF(load_enclave("enclave.signed.so"), next_count);
    __asm__ volatile("1: push %rax; jmp 1b");
}

static void fault_without_handler(void)
{
    CHECK(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}) == 0);
    load_enclave("enclave.signed.so");
    __asm__ volatile("ud2");
}

static volatile int exit_status = 1;

static void on_invalid_opcode(int signal __attribute__((unused)))
{
    _exit(exit_status);
}

static void share_a_signal(void)
{
    signal(SIGILL, on_invalid_opcode);
    CHECK(RESULT_OF(load_enclave("enclave.signed.so"), survive_exception));
    exit_status = 43;
    __asm__ volatile("ud2");
}

/* A signal that interrupts the enclave. */

static __thread int own_variable;
static volatile int *flags;

static void on_interruption(int signal __attribute__((unused)))
{
    /* It has the host's thread-local storage, and may even call the enclave on another TCS. */
    flags[1] = own_variable == 7 && RESULT_OF(enclave, survive_exception) ? 1 : 2;
}

static void *interrupt(void *thread)
{
    while (!flags[0])
        usleep(100);
    pthread_kill(*(pthread_t *)thread, SIGUSR1);
    return NULL;
}

static void check_interruption(void)
{
    pthread_t self = pthread_self(), helper;
    own_variable = 7;
    flags = memset(motte_buffer_alloc(enclave, 2 * sizeof *flags), 0, 2 * sizeof *flags);
    signal(SIGUSR1, on_interruption);
    CHECK(pthread_create(&helper, NULL, interrupt, &self) == 0);
    CHECK_OK(wait_for_signal(enclave, (int *)flags));
    CHECK(pthread_join(helper, NULL) == 0 && flags[1] == 1);
    CHECK(signal(SIGUSR1, SIG_DFL) == on_interruption);
}

/* Forks. */

static int has_buffer(void)
{
    return !is_simulation && motte_buffer_of(enclave).size != 0;
}

static void call_and_destroy(void)
{
    int count = 0;
    CHECK_EQUAL(next_count(enclave, &count), has_buffer() ? SGX_ERROR_ENCLAVE_LOST : SGX_SUCCESS);
    CHECK_EQUAL(count, has_buffer() ? 0 : 2);
    CHECK_OK(sgx_destroy_enclave(enclave));
    /* Only a simulated enclave is the child's own. */
    CHECK_EQUAL(destructions, is_simulation);
}

static void only_exit(void) {}

static void check_forks(void)
{
    CHECK_EQUAL(RESULT_OF(enclave, next_count), 1);
    CHECK_EQUAL(in_child(only_exit), 0);
    CHECK_EQUAL(in_child(call_and_destroy), 0);
    CHECK_EQUAL(RESULT_OF(enclave, next_count), is_simulation || has_buffer() ? 2 : 3);

    const sgx_status_t status = fork_outside(enclave);
    if (forked == 0)
        exit(status != (is_simulation ? SGX_SUCCESS : SGX_ERROR_ENCLAVE_LOST));
    int child_status;
    CHECK(status == SGX_SUCCESS && waitpid(forked, &child_status, 0) == forked && child_status == 0);
}

/* Files that cannot be loaded. */

static void refuse(const char *path, int debug, sgx_status_t expected, const char *cause)
{
    sgx_status_t status;
    sgx_enclave_id_t id;
    const char *message = STDERR_OF(status = sgx_create_enclave(path, debug, NULL, NULL, &id, NULL));
    CHECK_CONTAINS(message, cause);
    CHECK_EQUAL(status, expected);
}

static void check_files(void)
{
    refuse("/no/such/file", 1, SGX_ERROR_ENCLAVE_FILE_ACCESS, "/no/such/file");
    refuse("/dev/zero", 1, SGX_ERROR_ENCLAVE_FILE_ACCESS, "not a regular file");
    refuse(beside_app("app"), 1, SGX_ERROR_INVALID_ENCLAVE, "cannot load");
    refuse(enclave_path("production.signed.so"), 1, SGX_ERROR_NDEBUG_ENCLAVE, "<DisableDebug>");

    size_t size;
    uint8_t *image = slurp(enclave_path("production.signed.so"), &size);
    sgx_enclave_id_t id;
    sgx_status_t status;
    sgx_misc_attribute_t misc;
    CHECK_OK(sgx_create_enclave_from_buffer_ex(image, size, 0, &id, &misc, 0, NULL));
    CHECK(!(misc.secs_attr.flags & SGX_FLAGS_DEBUG) && sgx_destroy_enclave(id) == SGX_SUCCESS);
    /* Padding in the ELF header, which is measured. */
    image[15] ^= 1;
    const char *message =
        STDERR_OF(status = sgx_create_enclave_from_buffer_ex(image, size, 0, &id, NULL, 0, NULL));
    CHECK_CONTAINS(message, "not the ones that were signed");
    CHECK_EQUAL(status, SGX_ERROR_INVALID_ENCLAVE);
}

int main(int count, char **arguments __attribute__((unused)))
{
    is_simulation = count > 1;
    CHECK_EQUAL(in_child(overflow_own_stack), 42);
    CHECK_EQUAL(in_child(fault_without_handler), -SIGILL);
    CHECK_EQUAL(in_child(share_a_signal), 43);
    enclave = load_enclave("enclave.signed.so");
    check_interruption();
    check_forks();
    check_files();
    CHECK_OK(sgx_destroy_enclave(enclave));
    return 0;
}
