/* Uses the standard streams, timers, quotes and new memory. */
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/sysinfo.h>
#include <sys/time.h>
#include <sys/timerfd.h>

#include "parts.h"

static void read_input(void)
{
    const size_t length = some_length();
    int count;
    if (poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 3) < 0 || ioctl(STDIN_FILENO, FIONREAD, &count) < 0)
        return;
    ioctl(STDIN_FILENO, FIONBIO, &(int){1});
    received(read(is_control("error") ? -1 : STDIN_FILENO, guarded(length), length));
}

static void wait_for_timer(void)
{
    const clockid_t clock = ONE_OF(CLOCK_MONOTONIC, CLOCK_REALTIME);
    struct itimerspec time = {.it_interval.tv_nsec = ONE_OF(0, 1, 1000000)};
    clock_gettime(clock, &time.it_value);
    time.it_value.tv_sec += below(2);
    const int timer = timerfd_create(clock, TFD_NONBLOCK);
    if (timer < 0)
        return;
    timerfd_settime(timer, TFD_TIMER_ABSTIME, &time, NULL);
    poll(&(struct pollfd){timer, POLLIN, 0}, 1, 3);
    timerfd_gettime(timer, &time);
    received(read(timer, guarded(8), 8));
    close(timer);
}

static void read_whole(const char *path, void (*check)(const char *, ssize_t))
{
    const int file = checked(open(path, O_RDONLY));
    if (file < 0)
        return;
    char *const content = guarded(MOST_BYTES);
    const ssize_t count = received(read(file, content, MOST_BYTES));
    if (count >= 0 && check)
        check(content, count);
    close(file);
}

static uint64_t report_data[8];

static void check_quote(const char *quote, ssize_t size)
{
    enum { DATA = 368 };
    report_data[0] += is_control("quote");
    if (size < DATA + (ssize_t)sizeof report_data || memcmp(quote + DATA, report_data, sizeof report_data) != 0)
        found("quote", "it does not hold the program's data");
}

static void get_quote(void)
{
    report_data[below(COUNT(report_data))] = random_word();
    const int file = open("/dev/attestation/user_report_data", O_WRONLY);
    if (write(file, report_data, sizeof report_data) > 0)
        read_whole("/dev/attestation/quote", check_quote);
    close(file);
}

/* So much that the kernel must drop its caches, or only a little. A write makes each page a frame of its own. */
static void take_memory(void)
{
    struct sysinfo system;
    sysinfo(&system);
    const size_t size = one_in(40) ? system.freeram + below(300 << 10) - (100 << 10) : 16 * PAGE;
    char *const memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (memory == MAP_FAILED)
        return;
    if (is_control("memory"))
        put_secret(memory, SECRET_LENGTH);
    if (has_secret(memory, size < 64 * PAGE ? size : 64 * PAGE))
        found("memory", "new memory holds the secret");
    munmap(memory, size);
}

void use_streams(void)
{
    const size_t length = some_length();
    switch (below(10)) {
    case 0 ... 3:
        read_input();
        break;
    case 4:
        if (poll(&(struct pollfd){STDOUT_FILENO, POLLOUT, 0}, 1, 3) > 0 && received(write(STDOUT_FILENO, guarded(length), length)) < 0 && errno == EPIPE && greeting.is_built)
            found("signal", "the host has raised SIGPIPE");
        break;
    case 5:
        wait_for_timer();
        break;
    case 6:
        /* These compute with the host's clocks and counts. */
        read_whole((const char *[]){"/proc/uptime", "/proc/stat", "/proc/cpuinfo", "/proc/self/stat", "/proc/loadavg", "/dev/attestation/volumes", "/etc/resolv.conf"}[below(7)], NULL);
        break;
    case 7:
        get_quote();
        break;
    default:
        take_memory();
    }
}
