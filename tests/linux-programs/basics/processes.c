#include <pthread.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "parts.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t turn_changed = PTHREAD_COND_INITIALIZER;
static long turn;
static __thread long own_turns;

static void *take_turns(void *place)
{
    /* Fresh memory, so that faults meet the other threads' calls. */
    char *memory = map(50 * PAGE, MAP_PRIVATE);
    for (int round = 0; round < 50; round++) {
        memory[round * PAGE] = 1;
        pthread_mutex_lock(&lock);
        while (turn % 4 != (long)place)
            pthread_cond_wait(&turn_changed, &lock);
        turn++, own_turns++;
        pthread_cond_broadcast(&turn_changed);
        pthread_mutex_unlock(&lock);
    }
    return (void *)own_turns;
}

void threads(void)
{
    pthread_t players[4];
    void *turns;
    for (long place = 0; place < 4; place++)
        CHECK(pthread_create(&players[place], NULL, take_turns, (void *)place) == 0);
    for (int place = 0; place < 4; place++)
        CHECK(pthread_join(players[place], &turns) == 0 && (long)turns == 50);
    CHECK(turn == 200 && own_turns == 0);
}

/* More processes than vCPUs never make a call, and each has its own vector registers. */
void preemption(void)
{
    enum { SPINNERS = 6 };
    volatile long *rounds = map(PAGE, MAP_SHARED);
    pid_t spinners[SPINNERS];
    for (long index = 0; index < SPINNERS; index++) {
        if ((spinners[index] = fork()) != 0)
            continue;
        __asm__ volatile("movq %1, %%xmm7; 1: incq %0; movq %%xmm7, %%rax; cmp %%rax, %1; je 1b"
                         : "+m"(rounds[index]) : "r"(index) : "rax", "xmm7");
        _exit(1);
    }
    for (int index = 0; index < 2 * SPINNERS; index++)
        for (const long seen = rounds[index % SPINNERS]; rounds[index % SPINNERS] == seen;)
            usleep(1000);
    for (int index = 0; index < SPINNERS; index++)
        CHECK(kill(spinners[index], SIGTERM) == 0 && status_of(spinners[index]) == SIGTERM);
}

static void *execute(void *code)
{
    execl("/proc/self/exe", "basics", code, NULL);
    _exit(1);
}

void execution(void)
{
    pid_t child = vfork();
    if (child == 0)
        execute("7");
    CHECK(status_of(child) == 7 << 8);
    if ((child = fork()) == 0) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, execute, "8") == 0);
        for (;;) {
        }
    }
    CHECK(status_of(child) == 8 << 8);
    CHECK(execl("/dev/null", "null", NULL) == -1 && errno == EACCES);
}

/* A background job is stopped when it reads, and in the foreground Ctrl-C ends it. */
void job_control(void)
{
    const int master = posix_openpt(O_RDWR | O_NOCTTY);
    char line[8];
    int status;
    CHECK(master >= 0 && unlockpt(master) == 0 && setsid() > 0);
    const int terminal = open(ptsname(master), O_RDWR);
    CHECK(terminal >= 0 && tcgetpgrp(terminal) == getpid());
    const pid_t job = fork();
    if (job == 0) {
        CHECK(setpgid(0, 0) == 0 && signal(SIGINT, SIG_DFL) != SIG_ERR);
        CHECK(read(terminal, line, sizeof line) == 3 && memcmp(line, "ac\n", 3) == 0 && write(terminal, "!", 1) == 1);
        pause();
    }
    CHECK(waitpid(job, &status, WUNTRACED) == job && WSTOPSIG(status) == SIGTTIN);
    CHECK(tcsetpgrp(terminal, job) == 0 && kill(job, SIGCONT) == 0 && write(master, "ab\177c\r", 5) == 5);
    do
        CHECK(read(master, line, 1) == 1);
    while (line[0] != '!');
    CHECK(write(master, "\3", 1) == 1 && status_of(job) == SIGINT);
    signal(SIGHUP, SIG_IGN);
}
