/* Linux's watchpoints and single steps see a loop of the application, and not the same loop in an
 * enclave that is not for debugging. */
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <motte_buffer.h>
#include <signal.h>
#include <sys/syscall.h>
#include <x86intrin.h>

#include "harness.h"
#include "observer_u.h"

enum { FEW = 100, MOST_STEPS = 3000, MANY = 100000, TRAP_FLAG = 1 << 8 };

static sgx_enclave_id_t enclave;
static uint64_t *counter;
static volatile uint64_t steps;

static void inside(uint64_t rounds)
{
    CHECK_OK(count_inside(enclave, counter, rounds));
}

static void outside(uint64_t rounds)
{
    while (rounds--)
        ++*(volatile uint64_t *)counter;
}

static uint64_t watched_writes(void (*count)(uint64_t), uint64_t rounds)
{
    struct perf_event_attr watch = {
        .type = PERF_TYPE_BREAKPOINT,
        .size = sizeof watch,
        .bp_type = HW_BREAKPOINT_W,
        .bp_addr = (uintptr_t)counter,
        .bp_len = sizeof *counter,
    };
    uint64_t hits;
    const int event = syscall(SYS_perf_event_open, &watch, 0, -1, -1, 0);
    CHECK(event >= 0);
    count(rounds);
    /* The watchpoint must have outlasted the call. */
    outside(1);
    CHECK(read(event, &hits, sizeof hits) == sizeof hits && close(event) == 0);
    return hits - 1;
}

static void on_step(int signal __attribute__((unused)))
{
    /* The way into the enclave and back has some. */
    CHECK(++steps < MOST_STEPS);
}

static uint64_t single_steps(void (*count)(uint64_t), uint64_t rounds)
{
    steps = 0;
    __writeeflags(__readeflags() | TRAP_FLAG);
    count(rounds);
    __writeeflags(__readeflags() & ~TRAP_FLAG);
    return steps;
}

int main(void)
{
    CHECK_OK(sgx_create_enclave(enclave_path("enclave.signed.so"), 0, NULL, NULL, &enclave, NULL));
    CHECK((counter = motte_buffer_alloc(enclave, sizeof *counter)));
    *counter = 0;
    inside(1);

    CHECK_EQUAL(watched_writes(outside, FEW), FEW);
    CHECK_EQUAL(watched_writes(inside, FEW), 0);

    CHECK(signal(SIGTRAP, on_step) != SIG_ERR);
    CHECK(single_steps(outside, FEW) > FEW);
    printf("%lu steps outside the enclave\n", single_steps(inside, MANY));
    CHECK_EQUAL(*counter, 3 + 3 * FEW + MANY);
    return 0;
}
