#include <cpuid.h>
#include <sys/time.h>

#include "parts.h"

static void divide(void *zero)
{
    __asm__ volatile("xor %%edx, %%edx; div %0" : : "r"(zero) : "rax", "rdx");
}

static void run_code(void *code)
{
    ((void (*)(void))code)();
}

static void recurse(void *depth)
{
    volatile char frame[PAGE];
    frame[0] = 0;
    if (depth)
        recurse((char *)depth - 1);
    frame[1] = frame[0];
}

void faults(void)
{
    static const struct {
        const char *code;
        int signal;
    } cases[] = {
        {"\xc3", 0},
        {"\x0f\x0b", SIGILL},
        {"\xcc", SIGTRAP},
        /* HLT, CLI and a read of CR3. */
        {"\xf4", SIGSEGV},
        {"\xfa", SIGSEGV},
        {"\x0f\x20\xd8", SIGSEGV},
        /* It sets TF, and then loops. */
        {"\x9c\x80\x4c\x24\x01\x01\x9d\x90\xeb\xf6", SIGTRAP},
    };
    unsigned features[4];
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
        char *code = strcpy(map(PAGE, MAP_PRIVATE), cases[index].code);
        CHECK(signal_of(run_code, code) == SIGSEGV && mprotect(code, PAGE, PROT_READ | PROT_EXEC) == 0);
        CHECK(signal_of(run_code, code) == cases[index].signal && signal_of(write_at, code) == SIGSEGV);
    }
    CHECK(signal_of(divide, NULL) == SIGFPE && signal_of(recurse, (void *)500) == 0);
    CHECK(__get_cpuid(1, features, features + 1, features + 2, features + 3) && features[2] & bit_OSXSAVE);
}

static volatile sig_atomic_t alarms;

static void note_alarm(int signal)
{
    (void)signal;
    __asm__ volatile("pcmpeqd %%xmm5, %%xmm5" : : : "xmm5");
    alarms++;
}

void handlers(void)
{
    const stack_t stack = {.ss_sp = map(8 * PAGE, MAP_PRIVATE), .ss_size = 8 * PAGE};
    const struct sigaction action = {.sa_handler = note_alarm, .sa_flags = SA_ONSTACK};
    const struct itimerval often = {{0, 5000}, {0, 5000}};
    long kept;
    int ends[2];
    CHECK(sigaltstack(&stack, NULL) == 0 && sigaction(SIGALRM, &action, NULL) == 0 && setitimer(ITIMER_REAL, &often, NULL) == 0);
    __asm__ volatile("movq %2, %%xmm5; 1: cmpl $3, %1; jl 1b; movq %%xmm5, %0" : "=r"(kept) : "m"(alarms), "r"(42L) : "xmm5");
    CHECK(kept == 42 && pipe(ends) == 0 && read(ends[0], &kept, 1) == -1 && errno == EINTR);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL) == 0);

    const int64_t start = now(CLOCK_MONOTONIC);
    CHECK(usleep(20000) == 0 && now(CLOCK_MONOTONIC) - start >= 20000000);
}
