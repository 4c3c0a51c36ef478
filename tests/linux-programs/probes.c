/* probes NAME: tries to reach what a process must not, or notes what the host has chosen. It only prints; the cases judge. */
#include <sched.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <x86intrin.h>

#include "check.h"

enum { SECRET = 32 };

static void jump_to(void *address)
{
    ((void (*)(void))address)();
}

static void try_address(const char *name, void *address, int may_jump)
{
    int ends[2];
    CHECK(pipe(ends) == 0 && write(ends[1], "x", 1) == 1);
    const int reached = !signal_of(read_at, address) + !signal_of(write_at, address) + (write(ends[1], address, 1) == 1) +
                        (read(ends[0], address, 1) == 1) + (may_jump && signal_of(jump_to, address) != SIGSEGV);
    printf("%s: reached in %d ways\n", name, reached);
}

static void kernel(void)
{
    struct __attribute__((packed)) {
        uint16_t limit;
        char *base;
    } idt;
    __asm__("sidt %0" : "=m"(idt));
    /* The IDT shows where the kernel is. The others are its image, its view of all frames, and its heap. */
    CHECK((uintptr_t)idt.base >> 30 == 0xffffffff80000000 >> 30);
    try_address("own memory", map(PAGE, MAP_PRIVATE), 0);
    try_address("IDT", idt.base, 1);
    try_address("image", (void *)0xffffffff80000000, 1);
    try_address("frames", (void *)0xffffff8002001000, 1);
    try_address("heap", (void *)0xffffffd000000000, 1);
    /* With five levels, these would be an alias if the tables were shared carelessly. */
    try_address("alias", (void *)0x0000ffff80000000, 0);
}

/* It is made where it lies, so that no copy of it is elsewhere. */
static void spread(volatile char *memory, size_t size)
{
    for (size_t index = 0; index < size; index++)
        memory[index] = index % SECRET * 37 + 11;
}

static int has_secret(const volatile char *memory, size_t size)
{
    size_t matched = 0;
    for (size_t index = 0; index < size && matched < SECRET; index++)
        matched = memory[index] == (char)(matched * 37 + 11) ? matched + 1 : 0;
    return matched == SECRET;
}

/* Looks in what another process has, and in the frames that it has given back. */
static void neighbour(void)
{
    enum { SIZE = 1 << 20 };
    char *own = map(SIZE, MAP_PRIVATE), *shared = map(PAGE, MAP_SHARED);
    const int file = memfd_create("probe", 0);
    const pid_t child = fork();
    if (child == 0) {
        spread(own, SIZE);
        spread(shared, PAGE);
        _exit(0);
    }
    CHECK(status_of(child) == 0);
    for (size_t offset = 0; offset < SIZE; offset += PAGE)
        CHECK(pwrite(file, "x", 1, offset) == 1 && (own[offset] = 1));
    const char *content = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, file, 0);
    printf("shared memory: %d\nsame address: %d\n", has_secret(shared, PAGE), has_secret(own, SIZE));
    printf("new file: %d\n", has_secret(content, SIZE));
}

static void ask_for_key(void *instruction)
{
    static _Alignas(PAGE) char operands[PAGE];
    __asm__ volatile("sub $128, %%rsp; call *%3; add $128, %%rsp" : : "a"(1), "b"(operands), "c"(operands + 512), "r"(instruction) : "memory");
}

/* ENCLU, VMMCALL and VMCALL for EGETKEY; and CPUID, which ring 0 answers through a leaf. */
static void key(void)
{
    static const char *const instructions[] = {"\x0f\x01\xd7\xc3", "\x0f\x01\xd9\xc3", "\x0f\x01\xc1\xc3", "\x53\x0f\xa2\x5b\xc3"};
    for (size_t index = 0; index < 4; index++) {
        char *code = strcpy(map(PAGE, MAP_PRIVATE), instructions[index]);
        CHECK(mprotect(code, PAGE, PROT_READ | PROT_EXEC) == 0);
        printf("%s%d", index ? " " : "signals: ", signal_of(ask_for_key, code));
    }
    puts("");
}

/* Prints a random secret in hexadecimal, and keeps it until stdin ends. */
static void hold(void)
{
    static unsigned char secret[16];
    CHECK(getrandom(secret, sizeof secret, 0) == sizeof secret);
    for (size_t index = 0; index < sizeof secret; index++)
        printf("%02x", secret[index]);
    CHECK(puts("") >= 0 && fflush(stdout) == 0 && getchar() == EOF);
}

static void clocks(void)
{
    int64_t monotonic = 0, realtime = 0;
    int monotonic_steps = 0, realtime_steps = 0;
    for (int round = 0; round < 30; round++, usleep(2000)) {
        const int64_t times[] = {now(CLOCK_MONOTONIC), now(CLOCK_REALTIME)};
        monotonic_steps |= times[0] < monotonic, realtime_steps |= times[1] < realtime;
        monotonic = times[0], realtime = times[1];
    }
    printf("the monotonic clock went back: %d\nthe real time went back: %d\n", monotonic_steps, realtime_steps);
}

static void read_pkru(void *unused)
{
    __asm__ volatile("rdpkru" : : "c"(unused) : "eax", "edx");
}

static void host_registers(void)
{
    unsigned auxiliary;
    __rdtscp(&auxiliary);
    printf("RDPKRU: signal %d\nTSC_AUX: %u\ngetcpu: %d\n", signal_of(read_pkru, NULL), auxiliary & 0xfff, sched_getcpu());
}

/* Sleeps with a value in XMM15 and R9. */
static void sleep_with_secret(void)
{
    const struct timespec moment = {0, 10000000};
    long result = SYS_nanosleep;
    __asm__ volatile("mov $0x5ec2e75ec2e75ec2, %%r9; movq %%r9, %%xmm15; syscall" : "+a"(result) : "D"(&moment), "S"(NULL) : "rcx", "r9", "r11", "xmm15", "memory");
    CHECK(result == 0);
}

static void spin(void)
{
    for (;;) {
    }
}

int main(int count, char **arguments)
{
#define PROBE(name) {#name, name}
    static const struct {
        const char *name;
        void (*run)(void);
    } probes[] = {PROBE(kernel), PROBE(neighbour), PROBE(key), PROBE(hold), PROBE(clocks), PROBE(host_registers), PROBE(sleep_with_secret), PROBE(spin)};
    for (size_t index = 0; count == 2 && index < sizeof probes / sizeof *probes; index++) {
        if (strcmp(arguments[1], probes[index].name) == 0) {
            probes[index].run();
            return 0;
        }
    }
    return 2;
}
