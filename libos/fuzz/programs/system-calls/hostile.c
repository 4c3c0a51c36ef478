/* The hostile process: its threads and children make random calls, and look for the secret in all that they get. */
#include <pthread.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "arguments.h"

enum { CALLS = 500, CHILD_CALLS = 60, MOST_CHILDREN = 6, MOST_SIGNALS = 3000 };

static __thread sigjmp_buf after_fault;
static __thread bool may_fault;
static __thread long last_number;
static atomic_int children, signals;
static uint64_t spoiling_odds = UINT64_MAX;

static void search(const void *memory, size_t size)
{
    if (has_secret(memory, size) && !progress->secret_seen)
        progress->secret_seen = SEEN | (last_number & 0xffff);
}

void look_at(long address)
{
    char *const start = (char *)(address & -PAGE);
    search(start, PAGE);
    if (one_in(2))
        ((volatile char *)start)[below(PAGE)] = 1;
    search(start, PAGE);
}

/* A new task may share this stack, so it ends without touching that. */
static long raw_call(long number, const long arguments[6])
{
    register long r10 __asm__("r10") = arguments[3], r8 __asm__("r8") = arguments[4], r9 __asm__("r9") = arguments[5];
    const long makes_task = number == SYS_clone || number == SYS_clone3 || number == SYS_vfork || number == SYS_fork;
    __asm__ volatile("syscall; test %%rbx, %%rbx; jz 1f; test %%rax, %%rax; jnz 1f; mov %[exit], %%eax; syscall; 1:"
                     : "+a"(number)
                     : "D"(arguments[0]), "S"(arguments[1]), "d"(arguments[2]), "r"(r10), "r"(r8), "r"(r9), "b"(makes_task), [exit] "i"(SYS_exit)
                     : "rcx", "r11", "memory", "cc");
    return number;
}

long invoke(long number, long arguments[6])
{
    if (one_in(spoiling_odds))
        arguments[below(below(6) + 1)] = edge();
    if (arena_used && one_in(spoiling_odds)) {
        const long value = edge();
        memcpy(arena + below(arena_used < 256 ? arena_used : 256) / 4 * 4, &value, ONE_OF(4, 8));
    }
    last_number = number;
    progress->calls++;
    const long result = raw_call(number, arguments);
    search(arena, ARENA_SIZE);
    return result;
}

/* The frame from which the kernel restores a thread is the thread's to change. */
static void spoil_frame(ucontext_t *context)
{
    uint32_t *const vectors = (uint32_t *)context->uc_mcontext.fpregs;
    switch (below(5)) {
    case 0:
        context->uc_mcontext.gregs[ONE_OF(REG_RIP, REG_RSP, REG_CSGSFS)] = edge();
        break;
    case 1:
        context->uc_mcontext.gregs[REG_EFL] ^= 1ul << below(32);
        break;
    case 2:
        context->uc_mcontext.fpregs = (void *)edge();
        break;
    case 3:
        context->uc_stack = (stack_t){(void *)edge(), small(), edge()};
        break;
    default:
        /* The control word, MXCSR, Linux's description of the area, and the XSAVE header. */
        vectors[ONE_OF(0, 6, 116 + below(6), 128 + below(16))] = edge();
    }
}

void on_signal(int number, siginfo_t *information, void *context)
{
    if (++signals > MOST_SIGNALS)
        _exit(0);
    search(context, sizeof(ucontext_t));
    if (information->si_code > 0 && (number == SIGSEGV || number == SIGBUS || number == SIGILL || number == SIGFPE || number == SIGTRAP)) {
        if (!may_fault)
            _exit(0);
        siglongjmp(after_fault, 1);
    }
    if (number != SIGUSR2 && one_in(6))
        spoil_frame(context);
}

static void make_arena(void)
{
    arena = mmap(NULL, ARENA_SIZE + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    mprotect(arena + ARENA_SIZE, PAGE, PROT_NONE);
}

static void make_calls(int count)
{
    volatile int left = count;
    const uint64_t seed = random_word();
    sigsetjmp(after_fault, 1);
    may_fault = true;
    while (left-- > 0) {
        /* A call that goes another way with other timing then changes no later choice. */
        random_state = mix(seed + left);
        arena_used = 0;
        make_random_call();
    }
    may_fault = false;
}

static void *run_thread(void *seed)
{
    random_state = (uint64_t)seed;
    make_arena();
    remember(PROCESS, gettid());
    make_calls(2 * CHILD_CALLS);
    return NULL;
}

void start_thread(void)
{
    pthread_t thread;
    if (children++ < MOST_CHILDREN)
        pthread_create(&thread, NULL, run_thread, (void *)random_word());
}

void start_process(void (*first)(void))
{
    const uint64_t seed = random_word();
    if (children++ >= MOST_CHILDREN)
        return;
    const pid_t child = _Fork();
    if (child == 0) {
        random_state = seed;
        children = MOST_CHILDREN - 1;
        if (first)
            first();
        make_calls(CHILD_CALLS);
        _exit(0);
    }
    remember(PROCESS, child);
}

/* So that a control does not depend on luck. */
static void take_what_is_offered(void)
{
    invoke(SYS_read, (long[6]){open("/tmp/private", O_RDONLY), (long)arena, PAGE});
    invoke(SYS_write, (long[6]){open("/tmp/public", O_WRONLY), (long)"x", 1});
}

void be_hostile(void)
{
    const struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    for (int number = 1; number <= SIGRTMAX; number++)
        sigaction(number, &action, NULL);
    sigprocmask(SIG_SETMASK, &(sigset_t){0}, NULL);
    /* The line to the bystander. */
    close_range(3, ~0u, 0);
    make_arena();
    remember(PROCESS, getpid());
    take_what_is_offered();
    const char *const home = one_in(2) ? "/tmp/home" : "/volume/home";
    mkdir(home, 0777);
    (void)!chdir(home);
    spoiling_odds = ONE_OF(2, 4, 8, 30);
    choose_subjects();
    open_every_kind();
    make_calls(CALLS);
    _exit(0);
}
