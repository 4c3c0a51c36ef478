/* The program under the lying host. Its processes use all that comes from the host, and check what they get.
 * Any call may fail, since that is the host's right. */
#include <stdatomic.h>
#include <sys/stat.h>

#include "parts.h"

enum { STEPS = 150, USER = 1000, FAULTED = 3 };

static const clockid_t CLOCKS[] = {CLOCK_MONOTONIC, CLOCK_BOOTTIME, CLOCK_MONOTONIC_RAW, CLOCK_MONOTONIC_COARSE};

/* Shared by all processes: a time that each clock has shown. */
static _Atomic int64_t *times;
static sigjmp_buf after_fault;
static volatile bool may_fault;

bool is_promised(const char *oracle)
{
    return greeting.is_built || is_control(oracle);
}

void try_mapping(void (*use)(char *), char *memory)
{
    may_fault = true;
    if (!sigsetjmp(after_fault, 1))
        use(memory);
    may_fault = false;
}

static void on_signal(int number, siginfo_t *information, void *context)
{
    (void)context;
    const bool is_sent = information->si_code == SI_KERNEL;
    if (!is_sent && (number == SIGBUS || number == SIGSEGV || number == SIGILL)) {
        if (number != SIGBUS && greeting.is_built)
            found("content", "the program has crashed, with signal %d", number);
        if (may_fault)
            siglongjmp(after_fault, 1);
        _exit(FAULTED);
    }
    const bool is_own = !is_sent && (number == SIGCHLD || number == SIGPIPE);
    if (!is_own && number != SIGUSR1 && is_promised("signal"))
        found("signal", "the manifest does not name signal %d", number);
}

/* Returns whether any was ignored. */
static bool catch_signals(void)
{
    const struct sigaction action = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO};
    struct sigaction former;
    bool was_ignored = false;
    for (int number = 1; number <= SIGRTMAX; number++)
        was_ignored |= sigaction(number, &action, &former) == 0 && former.sa_handler == SIG_IGN;
    return was_ignored;
}

static void check_start(int count, char **arguments, bool ignored_signals)
{
    if (is_promised("arguments") && (count != 1 || strcmp(arguments[0], "/program") != 0))
        found("arguments", "there are %d", count);
    for (char **variable = environ; *variable && is_promised("variables"); variable++)
        if (strcmp(*variable, "NAMED=manifest") != 0 && strncmp(*variable, "OFFERED=", 8) != 0)
            found("variables", "the manifest does not name %s", *variable);
    char directory[8] = "";
    const bool is_as_built = getuid() == USER && getegid() == USER && getgroups(0, NULL) == 0 && umask(022) == 022 && !ignored_signals &&
                             !isatty(STDIN_FILENO) && getcwd(directory, sizeof directory) && strcmp(directory, "/tmp") == 0;
    if (is_promised("user") && !is_as_built)
        found("user", "the host has chosen the user, the folder, a mask or a terminal");
}

static void check_clock(void)
{
    const size_t index = below(COUNT(CLOCKS));
    const int64_t before = times[index];
    struct timespec time;
    clock_gettime(is_control("clock") ? CLOCK_REALTIME : CLOCKS[index], &time);
    const int64_t now = time.tv_sec * 1000000000 + time.tv_nsec;
    if (now < before || time.tv_nsec < 0 || time.tv_nsec >= 1000000000)
        found("clock", "it has gone from %ld to %ld", before, now);
    times[index] = now;
}

static _Noreturn void work(void (*step)(void), uint64_t seed)
{
    for (int count = 0; count < STEPS; count++) {
        random_state = mix(seed + count);
        step();
        check_clock();
        if (one_in(8))
            usleep(below(3000));
    }
    dprintf(STDERR_FILENO, "steps %d\n", STEPS);
    _exit(0);
}

int main(int count, char **arguments)
{
    const bool ignored_signals = catch_signals();
    if (!read_greeting())
        return 2;
    check_start(count, arguments, ignored_signals);
    times = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (times == MAP_FAILED)
        return 1;
    void (*const steps[])(void) = {keep_secret, use_network, use_streams, use_image, use_volume};
    for (size_t index = 0; index < COUNT(steps) - !greeting.is_built; index++) {
        const uint64_t seed = random_word();
        if (fork() == 0)
            work(steps[index], seed);
    }
    int status = 0, worst = 0;
    while (wait(&status) > 0 || errno == EINTR) {
        if (WIFEXITED(status) && WEXITSTATUS(status) == FOUND_STATUS)
            return FOUND_STATUS;
        worst |= status != 0;
    }
    return worst;
}
