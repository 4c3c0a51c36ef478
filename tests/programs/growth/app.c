/* app:           heap, stacks, threads and reserved memory grow; a host can only refuse
 * app simulated: the part that needs no monitor
 * app fill:      malloc takes the whole EPC, and gives it back
 * app hold:      malloc takes what it can get, and keeps that
 * app cost:      what starting costs; in instructions, under `motte vm --icount`. */
#include <errno.h>
#include <motte_buffer.h>
#include <pthread.h>
#include <semaphore.h>
#include <sgx_mm.h>
#include <signal.h>
#include <sys/resource.h>
#include <x86intrin.h>

#include "check_failed.h"
#include "growth_u.h"
#include "host.h"

enum { PAGE = 4096, KIB = 1 << 10, MIB = 1 << 20, THREADS = 5 };
/* What page tables can add to a count of pages. */
enum { TABLES = 8 };

static sgx_enclave_id_t enclave;
static int is_simulated;
static long counted;

static long gained(void)
{
    const long before = counted;
    counted = is_simulated ? 0 : pages();
    return counted - before;
}

#define CHECK_GAINED(low, high)                                                                    \
    do {                                                                                           \
        const long gain = gained();                                                                \
        if (!is_simulated && (gain < (low) || gain > (high)))                                      \
            CHECK_EQUAL(gain, low);                                                                \
    } while (0)

static void renew(const char *name)
{
    if (enclave)
        CHECK_OK(sgx_destroy_enclave(enclave));
    enclave = load_enclave(name);
    gained();
}

void nothing(void) {}

static sem_t arrived, may_leave;
static pthread_t guests[THREADS];

void wait_outside(void)
{
    sem_post(&arrived);
    sem_wait(&may_leave);
}

static void *visit(void *unused)
{
    CHECK_OK(stay(enclave));
    return unused;
}

/* They all ask for a TCS at once. */
static void admit(int first, int count)
{
    for (int index = first; index < first + count; index++)
        CHECK(pthread_create(&guests[index], NULL, visit, NULL) == 0);
    while (count--)
        sem_wait(&arrived);
}

static void dismiss(int count)
{
    for (int index = 0; index < count; index++)
        sem_post(&may_leave);
    for (int index = 0; index < count; index++)
        CHECK(pthread_join(guests[index], NULL) == 0);
}

static void check_start(void)
{
    renew("small.signed.so");
    const long small = counted;
    renew("large.signed.so");
    printf("pages at the start: %ld with a heap of 1 MiB, %ld with 8 GiB\n", small, counted);
    CHECK(counted <= small + TABLES);
    CHECK_EQUAL(RESULT_OF(enclave, allocate_blocks, 1, MIB), 1);
}

static void check_heap(void)
{
    renew("enclave.signed.so");
    CHECK_EQUAL(RESULT_OF(enclave, allocate_blocks, 1, 8 * KIB), 1);
    CHECK_GAINED(0, 0);
    CHECK_EQUAL(RESULT_OF(enclave, allocate_blocks, 45, 100 * KIB), 45);
    CHECK_GAINED(1100, 1450);
    const long at_most = counted;
    CHECK_OK(free_blocks(enclave));
    CHECK_GAINED(-1450, -1024);

    /* Having been needed again, the pages stay. */
    CHECK_EQUAL(RESULT_OF(enclave, allocate_blocks, 1, 4400 * KIB), 1);
    CHECK(gained() >= 0 && counted <= at_most);
    CHECK_OK(free_blocks(enclave));
    CHECK_GAINED(0, 0);
    CHECK_EQUAL(RESULT_OF(enclave, allocate_blocks, 1, 8L << 30), 0);
}

static void check_reserved_memory(void)
{
    CHECK_EQUAL(RESULT_OF(enclave, reserve, 512 * MIB, 64 * PAGE), 0);
    CHECK_GAINED(64, 64 + 16 + TABLES);
    CHECK_OK(unreserve(enclave, 512 * MIB + PAGE, PAGE));
    CHECK_GAINED(-1, -1);
    CHECK_OK(unreserve(enclave, 512 * MIB, 65 * PAGE));
    CHECK_GAINED(-63, -63);
    CHECK_EQUAL(RESULT_OF(enclave, reserve, 512 * MIB, 2 * PAGE), 0);
    CHECK_OK(test_rights(enclave));
}

static void check_user_memory(void)
{
    CHECK_OK(test_user_memory(enclave));
    gained();
    CHECK_OK(test_user_memory(enclave));
    CHECK_GAINED(0, 0);
    CHECK_OK(touch_user_memory(enclave, 64 * PAGE, SGX_EMA_COMMIT_NOW, 0));
    CHECK_GAINED(64, 65);
    const int on_demand = SGX_EMA_COMMIT_ON_DEMAND;
    CHECK_OK(touch_user_memory(enclave, 64 * PAGE, on_demand | SGX_EMA_GROWSUP, 9 * PAGE));
    CHECK_GAINED(10, 11);
    CHECK_OK(touch_user_memory(enclave, 64 * PAGE, on_demand | SGX_EMA_GROWSDOWN, 44 * PAGE));
    CHECK_GAINED(20, 21);
    CHECK_OK(touch_user_memory(enclave, 1024 * MIB, on_demand, 1000 * MIB));
    CHECK_GAINED(1, 1 + TABLES);
}

static void *write_on(void *has_started)
{
    CHECK_OK(write_until_refused(enclave, has_started));
    return NULL;
}

static int forbid_another_thread(enum request pretended)
{
    pthread_t writer;
    renew("enclave.signed.so");
    host.pretended = pretended;
    int *has_started = memset(motte_buffer_alloc(enclave, sizeof(int)), 0, sizeof(int));
    CHECK(pthread_create(&writer, NULL, write_on, has_started) == 0);
    while (!__atomic_load_n(has_started, __ATOMIC_SEQ_CST))
        usleep(1000);
    const int status = RESULT_OF(enclave, forbid_writing);
    CHECK(pthread_join(writer, NULL) == 0);
    return status;
}

static long faults(void)
{
    struct rusage usage;
    CHECK(getrusage(RUSAGE_THREAD, &usage) == 0);
    return usage.ru_minflt + usage.ru_majflt;
}

/* Returns the page faults that Linux saw while the stack grew. */
static long check_stack(const char *name)
{
    renew(name);
    CHECK_OK(call_out_at_every_depth(enclave));
    CHECK_GAINED(16, 16 + TABLES);
    const long before = faults();
    CHECK_OK(dive(enclave, 800 * KIB));
    const long seen = faults() - before;
    CHECK_GAINED(180, 238 + TABLES);

    sgx_status_t status;
    const char *message = STDERR_OF(status = dive(enclave, MIB));
    CHECK_EQUAL(status, SGX_ERROR_STACK_OVERRUN);
    CHECK_CONTAINS(message, "raise <StackMaxSize>");

    renew(name);
    CHECK_OK(trap_at_every_depth(enclave));
    CHECK_OK(leap(enclave, 500 * KIB));
    renew(name);
    CHECK_OK(leap_from_the_very_end(enclave));
    renew(name);
    CHECK_OK(test_registers(enclave));
    CHECK_GAINED(62, 66 + TABLES);
    return seen;
}

static struct {
    sgx_status_t (*ecall)(sgx_enclave_id_t);
    sgx_status_t status;
    long new_pages;
} nested;

void call_back(void)
{
    gained();
    nested.status = nested.ecall(enclave);
    nested.new_pages = gained();
}

/* The stack grows between a nested ECALL's entry and its check, which must still see the OCALL. */
static void check_nested_call_that_grows_the_stack(void)
{
    /* A forbidden ECALL gets no further than its check, so it finds the depth where that happens. */
    size_t depth = 2 * PAGE - 2 * KIB;
    renew("enclave.signed.so");
    for (nested.ecall = forbidden; !nested.new_pages;) {
        CHECK((depth += 16) < 2 * PAGE);
        CHECK_OK(call_back_below(enclave, depth));
        CHECK_EQUAL(nested.status, SGX_ERROR_ECALL_NOT_ALLOWED);
    }
    renew("enclave.signed.so");
    /* A thread's first ECALL starts deeper than the others. */
    CHECK_OK(allowed(enclave));
    nested.ecall = allowed;
    CHECK_OK(call_back_below(enclave, depth));
    CHECK(nested.new_pages > 0);
    CHECK_OK(nested.status);
}

/* Reserved memory is the control: it is cleared only when it is allocated. */
static void check_unmeasured_pages(const char *name, size_t stack_size, size_t reserved_size)
{
    size_t counts[3];
    unmeasured_byte = 0xa5;
    renew(name);
    unmeasured_byte = 0;
    CHECK_OK(count_words(enclave, ~0xa5a5a5a5a5a5a5a5, stack_size, counts));
    CHECK_EQUAL(counts[2], reserved_size / 8);
    CHECK_EQUAL(counts[0], 0);
    CHECK_EQUAL(counts[1], 0);
}

static void check_threads(void)
{
    renew("enclave.signed.so");
    /* One more than TCSNum: the builder. */
    CHECK(is_simulated || host.tcs_count == 2);
    admit(0, THREADS);
    CHECK_EQUAL(stay(enclave), SGX_ERROR_OUT_OF_TCS);
    dismiss(THREADS);
    CHECK(is_simulated || host.tcs_count == THREADS + 1);

    /* TCSMinPool is 2. */
    renew("evictable.signed.so");
    admit(0, 2);
    CHECK(is_simulated || host.tcs_count == 3);
    admit(2, 1);
    CHECK(is_simulated || host.tcs_count == THREADS + 1);
    dismiss(3);

    renew("enclave.signed.so");
    CHECK_EQUAL(RESULT_OF(enclave, start_threads, THREADS), THREADS - 1);
}

static void grow_in_child(void)
{
    CHECK_EQUAL(RESULT_OF(enclave, allocate_blocks, 1, 200 * KIB), 1);
    admit(0, 2);
    dismiss(2);
}

static void check_fork(void)
{
    renew("enclave.signed.so");
    CHECK_EQUAL(in_child(grow_in_child), 0);
    admit(0, 3);
    dismiss(3);
    CHECK_OK(free_blocks(enclave));
    CHECK_EQUAL(host.tcs_count, 3);
}

/* What cannot be had whole is not kept in part, and the enclave goes on. */
static void check_refusals(void)
{
    int got;
    renew("enclave.signed.so");
    const char *message = STDERR_OF(got = RESULT_OF(enclave, allocate_blocks, 1, 4L << 30));
    CHECK_CONTAINS(message, "(EPC) is full");
    CHECK_EQUAL(got, 0);
    CHECK_GAINED(0, 0);

    host.room = 40;
    CHECK_EQUAL(RESULT_OF(enclave, allocate_blocks, 1, MIB), 0);
    host.room = 3;
    CHECK_EQUAL(RESULT_OF(enclave, reserve, 0, 16 * PAGE), ENOMEM);
    CHECK_GAINED(0, TABLES);

    host.room = -1;
    admit(0, 1);
    gained();
    for (int room = 0; room < 8; room++) {
        host.room = room;
        CHECK_EQUAL(dive(enclave, 0), SGX_ERROR_OUT_OF_EPC);
    }
    CHECK_GAINED(0, 2);
    host.room = -1;
    CHECK_EQUAL(RESULT_OF(enclave, allocate_blocks, 1, MIB), 1);
    dismiss(1);

    sgx_status_t status;
    renew("enclave.signed.so");
    host.room = 0;
    message = STDERR_OF(status = dive(enclave, 64 * KIB));
    CHECK_EQUAL(status, SGX_ERROR_STACK_OVERRUN);
    CHECK_CONTAINS(message, "(EPC) is full");
    CHECK_CONTAINS(message, "<StackMinSize>");
}

#define CHECK_CRASHES(call)                                                                        \
    do {                                                                                           \
        sgx_status_t status;                                                                       \
        STDERR_OF(status = call);                                                                  \
        CHECK_EQUAL(status, SGX_ERROR_ENCLAVE_CRASHED);                                            \
    } while (0)

static void check_lies(void)
{
    /* A page that was never taken away must not come back with its old content. */
    for (enum request lie = MODIFY_TYPES; lie <= REMOVE_PAGES; lie++) {
        int error;
        renew("enclave.signed.so");
        CHECK_EQUAL(RESULT_OF(enclave, reserve, MIB, PAGE), 0);
        host.pretended = lie;
        CHECK_CRASHES(unreserve(enclave, MIB, PAGE) ?: reserve(enclave, &error, MIB, PAGE));
    }

    /* Whether the writer is inside just then is up to the scheduler. */
    const int status = forbid_another_thread(RESTRICT);
    CHECK_EQUAL(status, host.pretences ? SGX_ERROR_UNEXPECTED : SGX_SUCCESS);

    int started;
    renew("enclave.signed.so");
    host.pretended = MODIFY_TYPES;
    CHECK_CRASHES(start_threads(enclave, &started, 1));
}

/* The builder's TCS would be one thread more than TCSMaxNum. */
static void enter_builder(void)
{
    uintptr_t leaf = 2, tcs, ecall = 0;
    renew("enclave.signed.so");
    CHECK_OK(enclave_base(enclave, &tcs));
    tcs += host.last_tcs_offset;
    signal(SIGILL, SIG_DFL);
    __asm__ volatile("lea 1f(%%rip), %%rcx; 1: enclu"
                     : "+a"(leaf), "+b"(tcs), "+D"(ecall)
                     :
                     : "rcx");
}

static void fill(void)
{
    int blocks;
    renew("large.signed.so");
    const char *message = STDERR_OF(blocks = RESULT_OF(enclave, allocate_blocks, 8192, MIB));
    CHECK_CONTAINS(message, "(EPC) is full");
    const long full = gained();
    CHECK_OK(free_blocks(enclave));
    CHECK(blocks > 1 && gained() < 1100 + full / 256 - full);
    printf("%d\n", blocks);
}

/* Takes what malloc gives, and keeps that until the input ends. */
static void hold(void)
{
    enclave = load_enclave("large.signed.so");
    printf("%d MiB\n", RESULT_OF(enclave, allocate_blocks, 8192, MIB));
    while (getchar() != EOF)
        ;
    CHECK_OK(free_blocks(enclave));
}

static void print_costs(void)
{
    const char *names[] = {"small.signed.so", "large.signed.so"};
    for (int round = 0; round < 6; round++) {
        const uint64_t start = __rdtsc();
        enclave = load_enclave(names[round % 2]);
        const uint64_t loaded = __rdtsc();
        CHECK_EQUAL(RESULT_OF(enclave, allocate_blocks, 1, 800 * KIB), 1);
        printf("%s: %lu to start, %llu to allocate 800 KiB\n", names[round % 2], loaded - start,
               __rdtsc() - loaded);
        CHECK_OK(sgx_destroy_enclave(enclave));
    }
}

int main(int count, char **arguments)
{
    const char *task = count > 1 ? arguments[1] : "";
    CHECK(setvbuf(stdout, NULL, _IONBF, 0) == 0);
    CHECK(sem_init(&arrived, 0, 0) == 0 && sem_init(&may_leave, 0, 0) == 0);
    if (strcmp(task, "fill") == 0)
        return fill(), 0;
    if (strcmp(task, "hold") == 0)
        return hold(), 0;
    if (strcmp(task, "cost") == 0)
        return print_costs(), 0;
    is_simulated = strcmp(task, "simulated") == 0;

    check_start();
    check_heap();
    check_reserved_memory();
    check_user_memory();
    CHECK_OK(forbid_another_thread(NONE));
    check_threads();
    const long visible = check_stack("evictable.signed.so");
    const long hidden = check_stack("enclave.signed.so");
    if (is_simulated)
        return 0;
    printf("faults that Linux saw: %ld when evictable, %ld when resident\n", visible, hidden);
    /* Linux may move one of the application's own pages meanwhile. */
    CHECK(visible >= 8 && hidden <= 2);

    if (strcmp(getenv("TEST_MODE") ?: "", "p") != 0 && !getenv("MOTTE_HOST_MEMORY"))
        check_fork();
    check_nested_call_that_grows_the_stack();
    check_unmeasured_pages("enclave.signed.so", 8 * KIB, 8 * KIB);
    check_unmeasured_pages("small.signed.so", 256 * KIB, 0);
    check_refusals();
    check_lies();
    CHECK_EQUAL(in_child(enter_builder), -SIGILL);
    return 0;
}
