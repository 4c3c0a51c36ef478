/* The fuzzer of system calls. This first process starts a bystander and then, round after round, a hostile
 * process. It gets that going again when it blocks, ends it with all its children, and has the bystander checked. */
#include <ftw.h>
#include <grp.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include "parts.h"

enum { ROUNDS = 6, PATIENCE = 4, MOST_NAPS = 300 };

struct progress *progress;
/* Root reaches more of the kernel, but may do anything to a bystander, so there is none. */
static bool is_root;

static void nap(void)
{
    nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
}

static void limit(int resource, rlim_t value)
{
    setrlimit(resource, &(struct rlimit){value, value});
}

static void become_hostile_user(void)
{
    if (!is_root && (setgroups(0, NULL) || setgid(HOSTILE_USER) || setuid(HOSTILE_USER)))
        _exit(1);
}

/* Returns whether all have gone. */
static bool reap(void)
{
    pid_t child;
    while ((child = waitpid(-1, NULL, WNOHANG | __WALL)) > 0) {
    }
    return child < 0;
}

static void kill_all(void)
{
    for (int naps = 0; !reap(); naps++) {
        if (naps == MOST_NAPS)
            found("hang", "a process outlives SIGKILL");
        if (is_root) {
            kill(-1, SIGKILL);
        } else if (naps % 8 == 0 && fork() == 0) {
            become_hostile_user();
            _exit(kill(-1, SIGKILL));
        }
        nap();
    }
}

static unsigned long run_round(void)
{
    *progress = (struct progress){0};
    const uint64_t seed = random_word();
    const pid_t child = fork();
    if (child == 0) {
        random_state = seed;
        setsid();
        dup2(STDOUT_FILENO, STDERR_FILENO);
        limit(RLIMIT_NPROC, 16);
        limit(RLIMIT_NOFILE, 256);
        /* Files count as memory. Without a limit, most runs would end for lack of that. */
        if (!one_in(8))
            limit(RLIMIT_FSIZE, 1 << 20);
        become_hostile_user();
        be_hostile();
    }
    for (int naps = 0, idle = 0; child > 0 && idle < PATIENCE && naps < MOST_NAPS && !reap(); naps++) {
        const unsigned long before = progress->calls;
        nap();
        idle = progress->calls == before ? idle + 1 : 0;
        if (idle) {
            kill(-child, SIGCONT);
            kill(-child, SIGUSR2);
        }
    }
    kill_all();
    if ((progress->secret_seen & ~0xfffful) == SEEN)
        found("memory", "the hostile process has the secret after system call %lu", progress->secret_seen & 0xffff);
    return progress->calls & 0xffff;
}

/* Whatever an earlier boot has done to the volume, all of it can be read and removed. */
static int read_and_remove(const char *path, const struct stat *status, int type, struct FTW *place)
{
    static char content[16 * PAGE];
    const int file = S_ISREG(status->st_mode) && !is_control("volume") ? open(path, O_RDONLY) : -1;
    const bool is_whole = type != FTW_NS && type != FTW_DNR && (!S_ISREG(status->st_mode) || read(file, content, sizeof content) >= 0);
    close(file);
    if (!is_whole || (place->level > 0 && remove(path) != 0))
        found("volume", "%s fails with %d", path, errno);
    return 0;
}

int main(void)
{
    struct utsname system;
    if (uname(&system) || !strstr(system.release, "-motte") || !read_greeting()) {
        fputs("this program does harm, so it runs only on Motte's kernel, over the fuzzer's mock host\n", stderr);
        return 2;
    }
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
    umask(0);
    nftw("/volume", read_and_remove, 50, FTW_DEPTH | FTW_PHYS);
    chmod("/tmp", 01777);
    chmod("/volume", 01777);
    is_root = is_control("none") && one_in(5);
    if (is_root)
        dprintf(STDERR_FILENO, "as root\n");
    else
        start_bystander();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    progress = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int round = 0; round < ROUNDS; round++) {
        dprintf(STDERR_FILENO, "steps %lu\n", run_round());
        if (!is_root)
            check_bystander();
    }
    return 0;
}
