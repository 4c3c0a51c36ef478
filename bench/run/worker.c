/*
 * worker [echo]: the program that runs on Linux and under `motte run`.
 *
 * It does the work that each line of NAME ROUNDS on stdin asks for, and then answers with a byte.
 * With `echo` it is a server instead, on BENCH_ADDRESS and BENCH_PORT.
 */
#include <arpa/inet.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "harness.h"
#include "linux/work.h"

static void nothing(unsigned rounds)
{
    (void)rounds;
}

static atomic_int turn;

static void await_turn(int own)
{
    while (turn != own)
        syscall(SYS_futex, &turn, FUTEX_WAIT_PRIVATE, !own, NULL);
}

static void give_turn(int other)
{
    turn = other;
    syscall(SYS_futex, &turn, FUTEX_WAKE_PRIVATE, 1);
}

static void *return_turns(void *count)
{
    for (uintptr_t rounds = (uintptr_t)count; rounds--; give_turn(0))
        await_turn(1);
    return NULL;
}

/* A round passes the turn to another thread and back. */
static void futex_hand_offs(unsigned rounds)
{
    pthread_t other;
    CHECK(pthread_create(&other, NULL, return_turns, (void *)(uintptr_t)rounds) == 0);
    for (; rounds--; await_turn(0))
        give_turn(1);
    CHECK(pthread_join(other, NULL) == 0);
}

/* All of them are alive at once. */
static void processes(unsigned count)
{
    int started[2], release[2], status;
    char token = 0;
    CHECK(pipe(started) == 0 && pipe(release) == 0);
    for (unsigned index = 0; index < count; index++) {
        const pid_t child = fork();
        if (child == 0)
            _exit(close(release[1]) || write(started[1], &token, 1) != 1 || read(release[0], &token, 1));
        CHECK(child > 0 && read(started[0], &token, 1) == 1);
    }
    for (int end = 0; end < 2; end++)
        CHECK(close(started[end]) == 0 && close(release[end]) == 0);
    while (count--)
        CHECK(wait(&status) > 0 && status == 0);
}

static void watch(int epoll, int socket)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = socket};
    CHECK(socket >= 0 && epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &event) == 0);
}

static void serve_echoes(void)
{
    const struct sockaddr_in address = {.sin_family = AF_INET,
                                        .sin_port = htons(atoi(getenv("BENCH_PORT"))),
                                        .sin_addr.s_addr = inet_addr(getenv("BENCH_ADDRESS"))};
    const int listener = socket(AF_INET, SOCK_STREAM, 0), epoll = epoll_create1(0);
    struct rlimit files;
    CHECK(getrlimit(RLIMIT_NOFILE, &files) == 0);
    files.rlim_cur = files.rlim_max;
    CHECK(setrlimit(RLIMIT_NOFILE, &files) == 0);
    CHECK(setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0);
    CHECK(bind(listener, &address, sizeof address) == 0 && listen(listener, 128) == 0);
    watch(epoll, listener);
    for (;;) {
        struct epoll_event events[64];
        char data[64];
        for (int left = epoll_wait(epoll, events, 64, -1); left-- > 0;) {
            const int socket = events[left].data.fd;
            ssize_t length;
            if (socket == listener)
                watch(epoll, accept(listener, NULL, NULL));
            else if ((length = read(socket, data, sizeof data)) > 0)
                CHECK(write(socket, data, length) == length);
            else
                CHECK(close(socket) == 0);
        }
    }
}

int main(int count, char **arguments)
{
    static const struct {
        const char *name;
        void (*run)(unsigned rounds);
    } table[] = {
        {"nothing", nothing},       {"system-call", system_calls},        {"page-fault", page_faults},
        {"fork", forks},            {"context-switch", context_switches}, {"futex", futex_hand_offs},
        {"processes", processes},
    };
    if (count > 1 && strcmp(arguments[1], "echo") == 0)
        serve_echoes();
    char name[32];
    unsigned rounds;
    while (scanf("%31s %u", name, &rounds) == 2) {
        size_t index = 0;
        while (strcmp(table[index].name, name) != 0)
            CHECK(++index < sizeof table / sizeof *table);
        table[index].run(rounds);
        CHECK(write(STDOUT_FILENO, "", 1) == 1);
    }
    return 0;
}
