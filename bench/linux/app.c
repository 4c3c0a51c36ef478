/* app VARIANT EXPERIMENT...: what Linux does for a process. It runs with and without the monitor. */
#include <sched.h>
#include <sys/personality.h>

#include "harness.h"
#include "meter.h"
#include "work.h"

enum { SAMPLES = 15 };

static void run_compiler(void)
{
    const char *folder = getenv("BENCH_COMPILER_FOLDER");
    /* Even looking for a file of an emulated server's host is a wait. */
    CHECK(folder && chdir(folder) == 0 && (geteuid() != 0 || chroot(".") == 0));
    execle("./cc1", "cc1", "-quiet", "-O2", "-fpreprocessed", "sample.i", "-o", "sample.s", NULL,
           (char *[]){"LD_LIBRARY_PATH=.", NULL});
    perror("cc1");
    _exit(1);
}

static void compiles(unsigned rounds)
{
    while (rounds--)
        CHECK_EQUAL(in_child(run_compiler), 0);
}

int main(int count, char **arguments)
{
    /* Most samples lie between two of the timer's interrupts, or else span several. */
    static const struct experiment table[] = {
        {"system-call", system_calls, 2000, SAMPLES, NULL},
        {"fork", forks, 20, SAMPLES, NULL},
        {"page-fault", page_faults, 128, SAMPLES, NULL},
        {"context-switch", context_switches, 50, SAMPLES, NULL},
        {"pipe", pipe_transfers, 100, SAMPLES, NULL},
        {"compile", compiles, 1, 3, NULL},
    };
    /* A random layout would change how many page tables a fork copies. A container may refuse. */
    if (personality(ADDR_NO_RANDOMIZE) == 0)
        CHECK(execv(arguments[0], arguments) == 0);
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    CHECK(count > 2 && sched_setaffinity(0, sizeof here, &here) == 0);
    measure_named(table, sizeof table / sizeof *table, arguments[1], arguments + 2);
    return 0;
}
