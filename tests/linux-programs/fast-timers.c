/* Prints how many times as long some work takes while nobody takes the expiries of many fast timers. */
#include <sys/time.h>
#include <sys/timerfd.h>

#include "check.h"

static int64_t time_of_work(void)
{
    const int64_t start = now(CLOCK_MONOTONIC);
    for (volatile int step = 0; step < 20000000; step++)
        if (step % 100000 == 0)
            getppid();
    return now(CLOCK_MONOTONIC) - start;
}

int main(void)
{
    const struct itimerspec microsecond = {{0, 1000}, {0, 1000}};
    const int64_t alone = time_of_work();
    int timer = -1;
    for (int count = 0; count < 500; count++) {
        timer = timerfd_create(CLOCK_MONOTONIC, 0);
        CHECK(timerfd_settime(timer, 0, &microsecond, NULL) == 0);
    }
    sigset_t all;
    CHECK(sigfillset(&all) == 0 && sigprocmask(SIG_BLOCK, &all, NULL) == 0);
    for (int which = ITIMER_REAL; which <= ITIMER_PROF; which++)
        CHECK(setitimer(which, &(struct itimerval){{0, 1}, {0, 1}}, NULL) == 0);
    const int64_t beside_timers = time_of_work();
    uint64_t expiries;
    CHECK(read(timer, &expiries, sizeof expiries) == sizeof expiries && expiries >= (uint64_t)beside_timers / 1000);
    printf("%.1f\n", (double)beside_timers / alone);
    return 0;
}
