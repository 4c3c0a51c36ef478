/* world-switches COUNT: the first CPU makes so many VM exits, while the second loads x87 state. */
#define _GNU_SOURCE
#include <cpuid.h>
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

static atomic_bool is_loading;

static void move_to(int cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (sched_setaffinity(0, sizeof set, &set) != 0)
        err(1, "cannot run on CPU %d", cpu);
}

static void *load_x87_state(void *unused)
{
    char environment[28];
    move_to(1);
    __asm__ volatile("fnstenv %0" : "=m"(environment));
    is_loading = 1;
    while (is_loading)
        __asm__ volatile("fldenv %0" : : "m"(environment));
    return unused;
}

int main(int count, char **arguments)
{
    pthread_t loader;
    if (count != 2 || pthread_create(&loader, NULL, load_x87_state, NULL) != 0)
        errx(2, "usage: world-switches COUNT");
    move_to(0);
    while (!is_loading)
        sched_yield();
    for (long left = atol(arguments[1]); left > 0; left--) {
        unsigned highest, vendor[3];
        __cpuid(0, highest, vendor[0], vendor[2], vendor[1]);
        if (highest == 0)
            errx(1, "CPUID gave nothing");
    }
    is_loading = 0;
    return pthread_join(loader, NULL);
}
