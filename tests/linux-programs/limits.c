/* limits NAME: runs into the limits of an enclave with little memory. None of it may harm another process. */
#include <poll.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include "check.h"

static long free_pages(void)
{
    struct sysinfo system;
    CHECK(sysinfo(&system) == 0);
    return system.freeram / PAGE;
}

static void touch_all(int flags)
{
    for (volatile char *memory = map(1L << 32, flags);; memory += PAGE)
        *memory = 1;
}

static void private_memory(void)
{
    touch_all(MAP_PRIVATE);
}

static void shared_memory(void)
{
    touch_all(MAP_SHARED);
}

/* A small process that has asked for it is killed before the one that takes the memory. */
static void volunteer(void)
{
    int ends[2];
    CHECK(pipe2(ends, O_NONBLOCK) == 0);
    const pid_t child = fork();
    if (child == 0) {
        memset(map(256 * PAGE, MAP_PRIVATE), 1, 256 * PAGE);
        raise(SIGSTOP);
    }
    int status;
    CHECK(waitpid(child, &status, WUNTRACED) == child);
    char path[40];
    snprintf(path, sizeof path, "/proc/%d/oom_score_adj", child);
    CHECK(write(open(path, O_WRONLY), "1000", 4) == 4);
    /* Its descriptors close with the kill, before it has run again. */
    close(ends[1]);
    while (read(ends[0], path, 1) != 0)
        write_at(map(PAGE, MAP_PRIVATE));
    CHECK(status_of(child) == SIGKILL);
}

static void file(void)
{
    static char block[16 * PAGE];
    const int file = memfd_create("full", 0);
    const long before = free_pages();
    CHECK(posix_fallocate(file, 0, (before + 2000) * PAGE) == ENOSPC && free_pages() > before - 100);
    while (write(file, block, sizeof block) > 0) {
    }
    _exit(errno == ENOSPC ? 0 : 1);
}

/* Each of these once left something behind in the kernel. */
static void leaks(void)
{
    int ends[2];
    char name[32];
    CHECK(pipe(ends) == 0);
    struct pollfd idle_and_ready[] = {{ends[0], POLLIN, 0}, {ends[1], POLLOUT, 0}};
    const long before = free_pages();
    for (int round = 0; round < 20000; round++) {
        sprintf(name, "/tmp/motte-leak-%d", round);
        CHECK(poll(idle_and_ready, 2, -1) == 1 && (round % 8 || (mkdir(name, 0700) == 0 && rmdir(name) == 0)));
    }
    CHECK(free_pages() > before - 40);
    sprintf(name, "/proc/self/task/%d/task", getpid());
    CHECK(chdir(name) == -1 && errno == ENOENT);
}

/* The paths through nested instances would multiply. */
static void nested_epoll(void)
{
    const int inner = epoll_create1(0), outer = epoll_create1(0);
    int count = 0;
    while (count < 1000 && epoll_ctl(outer, EPOLL_CTL_ADD, dup(inner), &(struct epoll_event){.events = EPOLLIN}) == 0)
        count++;
    CHECK(count < 100 && errno == EINVAL);
}

/* It says when it holds 24 MiB and when it has given them back, and each time waits for a line. */
static void grow_and_shrink(void)
{
    enum { SIZE = 24 << 20 };
    void *memory = memset(map(SIZE, MAP_PRIVATE), 1, SIZE);
    CHECK(write(1, "grown\n", 6) == 6 && getchar() == '\n' && munmap(memory, SIZE) == 0);
    CHECK(write(1, "shrunk\n", 7) == 7 && getchar() == '\n');
    memset(map(SIZE, MAP_PRIVATE), 1, SIZE);
}

int main(int count, char **arguments)
{
#define ABUSE(name) {#name, name}
    static const struct {
        const char *name;
        void (*run)(void);
    } abuses[] = {ABUSE(private_memory), ABUSE(shared_memory), ABUSE(volunteer), ABUSE(file),
                  ABUSE(leaks), ABUSE(nested_epoll), ABUSE(grow_and_shrink)};
    setvbuf(stdout, NULL, _IONBF, 0);
    for (int argument = 1; argument < count; argument++) {
        size_t index = 0;
        while (strcmp(arguments[argument], abuses[index].name) != 0)
            CHECK(++index < sizeof abuses / sizeof *abuses);
        const pid_t child = fork();
        if (child == 0) {
            abuses[index].run();
            _exit(0);
        }
        printf("%s: status %d\n", abuses[index].name, status_of(child));
    }
    return 0;
}
