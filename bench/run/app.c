/*
 * app VARIANT EXPERIMENT... -- COMMAND...: measures a program from outside, since the monitor's
 * counters cannot be read in an enclave. COMMAND is the worker, a server, or one that ends at once.
 * For pgbench it is the client, which makes $TRANSACTIONS transactions.
 */
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>

#include "../../kernel-module/abi.h"
#include "client.h"
#include "harness.h"
#include "markers.h"
#include "meter.h"

static char **command;
static const char *variant, *work;
static pid_t program;
static int to_program, from_program;

static void become_command(void)
{
    CHECK(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    execvp(command[0], command);
    perror(command[0]);
    _exit(1);
}

static void start_program_once(void)
{
    int input[2], output[2];
    if (program)
        return;
    CHECK(pipe2(input, O_CLOEXEC) == 0 && pipe2(output, O_CLOEXEC) == 0 && (program = fork()) >= 0);
    if (program == 0) {
        CHECK(dup2(input[0], STDIN_FILENO) >= 0 && dup2(output[1], STDOUT_FILENO) >= 0);
        become_command();
    }
    CHECK(close(input[0]) == 0 && close(output[1]) == 0);
    to_program = input[1], from_program = output[0];
}

static void ask_worker(unsigned rounds)
{
    char answer;
    CHECK(dprintf(to_program, "%s %06u\n", work, rounds) > 0 && read(from_program, &answer, 1) == 1);
}

static void measure_work(const char *name, unsigned rounds, unsigned samples)
{
    work = name;
    measure(&(struct experiment){name, ask_worker, rounds, samples, NULL}, variant);
}

static void measure_processes(unsigned count)
{
    work = "processes";
    ask_worker(1);
    measure_numbered((struct experiment){work, ask_worker, count, 0, NULL}, count, variant);
}

static void connect_and_close(unsigned count)
{
    open_connections(count);
    close_connections();
}

static void measure_requests(const char *server, enum protocol protocol, unsigned connections)
{
    await_server(protocol);
    open_connections(connections);
    measure_numbered((struct experiment){server, make_requests, 200, 5, NULL}, connections, variant);
    close_connections();
}

static void starts(unsigned rounds)
{
    while (rounds--)
        CHECK_EQUAL(in_child(become_command), 0);
}

/* It makes one transaction more, so that an empty run has the same connection and cold caches. */
static void transactions(unsigned rounds)
{
    char count[12];
    snprintf(count, sizeof count, "%u", rounds + 1);
    CHECK(setenv("TRANSACTIONS", count, 1) == 0);
    starts(1);
}

/* Even looking for a file of an emulated server's host is a wait. */
static void make_folder_the_root(void)
{
    CHECK(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    for (const char **path = (const char *[]){"/dev", "/proc", "/sys", NULL}; *path; path++)
        CHECK(mount(*path, *path + 1, NULL, MS_BIND, NULL) == 0);
    CHECK(chroot(".") == 0 && chdir("/") == 0);
}

static double free_epc_mebibytes(void)
{
    struct motte_status status;
    const int device = open("/dev/motte", O_RDONLY | O_CLOEXEC);
    CHECK(ioctl(device, MOTTE_IOC_STATUS, &status) == 0 && close(device) == 0);
    return status.free_pages / 256.0;
}

/* What the command holds as it ends. The kernel gives nothing back in its first second. */
static void measure_epc(void)
{
    const double before = free_epc_mebibytes();
    int status;
    const pid_t child = fork();
    if (child == 0) {
        CHECK(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0);
        become_command();
    }
    CHECK(waitpid(child, &status, 0) == child);
    CHECK(ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_TRACEEXIT) == 0);
    for (long signal = 0; status >> 16 != PTRACE_EVENT_EXIT; signal = WSTOPSIG(status))
        CHECK(ptrace(PTRACE_CONT, child, 0, signal) == 0 && waitpid(child, &status, 0) == child);
    /* The plugin writes a line for each record. */
    MARK(MARKER_START);
    MARK(MARKER_END);
    printf("epc %s rounds=1 mebibytes=%.2f\n", variant, before - free_epc_mebibytes());
    CHECK(ptrace(PTRACE_CONT, child, 0, 0) == 0 && waitpid(child, &status, 0) == child && status == 0);
}

static void measure_running(const char *name)
{
    unsigned count;
    start_program_once();
    if (sscanf(name, "redis-%u", &count) == 1) {
        measure_requests("redis", REDIS, count);
    } else if (sscanf(name, "nginx-%u", &count) == 1) {
        measure_requests("nginx", HTTP, count);
    } else if (sscanf(name, "lighttpd-%u", &count) == 1) {
        measure_requests("lighttpd", HTTP, count);
    } else if (sscanf(name, "connections-%u", &count) == 1) {
        await_server(ECHO);
        measure(&(struct experiment){name, connect_and_close, count, 0, NULL}, variant);
    } else if (sscanf(name, "processes-%u", &count) == 1) {
        measure_processes(count);
    } else {
        /* Most samples lie between two of the timer's interrupts. */
        const int is_cheap = strcmp(name, "system-call") == 0, is_dear = strcmp(name, "fork") == 0;
        measure_work(name, is_cheap ? 2000 : is_dear ? 20 : 100, 7);
    }
}

int main(int count, char **arguments)
{
    command = arguments;
    while (*command && strcmp(*command, "--") != 0)
        command++;
    CHECK(count > 4 && *command);
    *command++ = NULL;
    variant = arguments[1];

    /* A random layout would change how many page tables a fork copies. A container may refuse. */
    personality(ADDR_NO_RANDOMIZE);
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    CHECK(sched_setaffinity(0, sizeof here, &here) == 0);

    for (char **name = arguments + 2; *name; name++) {
        if (strncmp(*name, "start", strlen("start")) == 0) {
            if (geteuid() == 0)
                make_folder_the_root();
            measure(&(struct experiment){*name, starts, 1, 1, NULL}, variant);
        } else if (strcmp(*name, "epc") == 0) {
            measure_epc();
        } else if (strcmp(*name, "pgbench") == 0) {
            /* The median leaves out a run that the server's background work fell into. */
            measure(&(struct experiment){*name, transactions, 500, 3, NULL}, variant);
        } else {
            measure_running(*name);
        }
    }
    CHECK(!program || (kill(program, SIGKILL) == 0 && waitpid(program, NULL, 0) == program));
    return 0;
}
