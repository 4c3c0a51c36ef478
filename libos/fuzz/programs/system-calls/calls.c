/* Each system call with arguments of the right shape, by subject. Any other number gets arguments of any shape. */
#include <asm/prctl.h>
#include <elf.h>
#include <linux/futex.h>
#include <linux/rtnetlink.h>
#include <linux/sched.h>
#include <mqueue.h>
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <termios.h>

#include "arguments.h"

#define CALL(name, ...) invoke(SYS_##name, (long[6]){__VA_ARGS__})
#define ANY_CALL(numbers, ...) invoke(numbers, (long[6]){__VA_ARGS__})
/* A subject is a list of steps, of which one is taken. It returns how many it has, if `chosen` is none of them. */
#define STEP(...) \
    if (step++ == chosen) { \
        __VA_ARGS__; \
        return 0; \
    }
#define SUBJECT(name, ...) \
    static int name(int chosen) \
    { \
        int step = 0; \
        __VA_ARGS__ \
        return step; \
    }

enum { MICRO = 1000000, NANO = 1000000000 };

static long open_flags(void)
{
    return ONE_OF(O_RDONLY, O_RDWR, O_RDWR | O_CREAT, O_RDWR | O_CREAT, O_WRONLY) |
           SOME_OF(O_EXCL, O_TRUNC, O_APPEND, O_NONBLOCK, O_DIRECTORY, O_NOFOLLOW, O_PATH, O_TMPFILE, O_SYNC, O_DIRECT, O_CLOEXEC, O_NOATIME) * one_in(2);
}

static long at_flags(void)
{
    return SOME_OF(AT_EMPTY_PATH, AT_SYMLINK_NOFOLLOW, AT_SYMLINK_FOLLOW, AT_REMOVEDIR) * one_in(2);
}

static long new_flags(void)
{
    return ONE_OF(0, O_NONBLOCK, O_NONBLOCK, O_NONBLOCK | O_CLOEXEC);
}

static long file(void)
{
    return some(FILES);
}

static long position(void)
{
    return optional(COPY(long, offset()));
}

static void remember_pair(enum kind kind, long result, const int *ends)
{
    if (result == 0)
        remember(kind, ends[0]), remember(kind, ends[1]);
}

SUBJECT(transfers,
    STEP(CALL(read, descriptor(), buffer(), last_length))
    STEP(CALL(write, descriptor(), buffer(), last_length))
    STEP(ANY_CALL(ONE_OF(SYS_pread64, SYS_pwrite64), file(), buffer(), last_length, offset()))
    STEP(ANY_CALL(ONE_OF(SYS_readv, SYS_writev), descriptor(), vectors(), last_length))
    STEP(ANY_CALL(ONE_OF(SYS_preadv, SYS_pwritev, SYS_preadv2, SYS_pwritev2), file(), vectors(), last_length, ONE_OF(-1, offset()), 0, SOME_OF(1, 2, 4, 8, 16)))
    STEP(CALL(lseek, some(ONE_OF(FILES, FILES, FOLDER)), offset(), below(5)))
    STEP(ANY_CALL(ONE_OF(SYS_fsync, SYS_fdatasync, SYS_sync_file_range, SYS_syncfs, SYS_sync, SYS_fadvise64, SYS_readahead), file(), offset(), length(), below(6)))
    STEP(CALL(sendfile, descriptor(), descriptor(), position(), length()))
    STEP(CALL(copy_file_range, file(), position(), file(), position(), length()))
    STEP(CALL(splice, descriptor(), position() * one_in(2), some(PIPE), 0, length(), below(16)))
    STEP(CALL(splice, some(PIPE), 0, descriptor(), position() * one_in(2), length(), below(16)))
    STEP(CALL(tee, some(PIPE), some(PIPE), length(), below(16)))
    STEP(CALL(vmsplice, some(PIPE), vectors(), last_length, below(16)))
    STEP(CALL(ftruncate, file(), offset()))
    STEP(CALL(fallocate, file(), ONE_OF(0, 1, 3, small()), offset(), offset()))
    STEP(remember(FILES, CALL(open, path(), open_flags(), mode())))
)

static long lock(void)
{
    return COPY(struct flock, .l_type = below(3), .l_whence = below(3), .l_start = offset(), .l_len = offset() * ONE_OF(1, 1, -1ul));
}

static long watched(void)
{
    const long first = COPY(struct pollfd, descriptor(), random_word(), 0);
    for (int more = 0; more < 3; more++)
        COPY(struct pollfd, descriptor(), random_word(), 0);
    return first;
}

static long descriptor_set(void)
{
    return optional(COPY(fd_set, {random_word() & random_word() & 0xffffff}));
}

SUBJECT(descriptors,
    STEP(remember(FILES, CALL(memfd_create, path(), below(4))))
    STEP(int *const ends = (int *)output(); remember_pair(PIPE, ANY_CALL(ONE_OF(SYS_pipe, SYS_pipe2), (long)ends, new_flags() | SOME_OF(O_DIRECT, 0)), ends))
    STEP(remember(COUNTER, ANY_CALL(ONE_OF(SYS_eventfd, SYS_eventfd2), small(), new_flags() | below(2))))
    STEP(CALL(write, some(COUNTER), COPY(long, edge()), 8))
    STEP(CALL(read, descriptor(), buffer(), last_length))
    STEP(CALL(close, descriptor()))
    STEP(const long first = descriptor(); CALL(close_range, first, first + below(2), SOME_OF(2, 4)))
    STEP(ANY_CALL(ONE_OF(SYS_dup, SYS_dup2, SYS_dup3), descriptor(), ONE_OF(descriptor(), small()), SOME_OF(O_CLOEXEC)))
    STEP(CALL(fcntl, descriptor(), ONE_OF(F_DUPFD, F_GETFD, F_SETFD, F_GETFL, F_SETSIG, F_GETSIG, F_GETOWN, F_SETPIPE_SZ, F_GETPIPE_SZ, F_ADD_SEALS, F_GET_SEALS, F_SETLEASE, F_NOTIFY), ONE_OF(small(), length())))
    STEP(CALL(fcntl, descriptor(), F_SETFL, SOME_OF(O_NONBLOCK, O_APPEND, O_DIRECT) | O_ASYNC * one_in(2)))
    STEP(CALL(fcntl, descriptor(), F_SETOWN, process() * ONE_OF(1, -1)))
    STEP(CALL(fcntl, descriptor(), ONE_OF(F_SETOWN_EX, F_GETOWN_EX), COPY(struct f_owner_ex, below(3), process())))
    STEP(CALL(fcntl, file(), ONE_OF(F_GETLK, F_SETLK, F_SETLKW, F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW), lock()))
    STEP(CALL(flock, file(), ONE_OF(LOCK_SH, LOCK_EX, LOCK_UN) | SOME_OF(LOCK_NB)))
    STEP(CALL(ioctl, descriptor(), ONE_OF(FIONREAD, FIONBIO, FIOASYNC, FIOCLEX, TIOCOUTQ, SIOCATMARK, SIOCSPGRP), COPY(long, small())))
    STEP(CALL(poll, watched(), below(5), below(3)))
    STEP(CALL(ppoll, watched(), below(5), time_value(NANO), optional(signal_set()), 8))
    STEP(CALL(select, small(), descriptor_set(), descriptor_set(), descriptor_set(), time_value(MICRO)))
    STEP(CALL(pselect6, small(), descriptor_set(), descriptor_set(), descriptor_set(), time_value(NANO), optional(COPY(struct iovec, (void *)signal_set(), 8))))
    STEP(remember(EPOLL, one_in(2) ? CALL(epoll_create, small()) : CALL(epoll_create1, 0)))
    STEP(CALL(epoll_ctl, some(EPOLL), ONE_OF(1, 1, 2, 3), one_in(3) ? some(EPOLL) : descriptor(), COPY(struct epoll_event, EPOLLIN | SOME_OF(EPOLLOUT, EPOLLET, EPOLLONESHOT, EPOLLEXCLUSIVE, EPOLLRDHUP), {0})))
    STEP(ANY_CALL(ONE_OF(SYS_epoll_wait, SYS_epoll_pwait), some(EPOLL), output(), small(), below(3), optional(signal_set()), 8))
    STEP(CALL(epoll_pwait2, some(EPOLL), output(), small(), time_value(NANO), optional(signal_set()), 8))
)

static long attribute(void)
{
    return string((const char *[]){"user.a", "user.a", "user.b", "trusted.a", "user.", "security.capability", ""}[below(7)]);
}

SUBJECT(names,
    STEP(remember(FILES, CALL(openat, directory(), path(), open_flags(), mode())))
    STEP(remember(FILES, CALL(creat, path(), mode())))
    STEP(remember(FOLDER, CALL(open, path(), O_DIRECTORY)))
    STEP(CALL(read, file(), buffer(), last_length))
    STEP(CALL(write, file(), buffer(), last_length))
    STEP(CALL(mkdir, path(), mode()))
    STEP(CALL(mkdirat, directory(), path(), mode()))
    STEP(CALL(mknod, path(), mode() | below(16) << 12, ONE_OF(0x103, 0x105, 0x502, 0x8800, small())))
    STEP(CALL(mknodat, directory(), path(), mode() | S_IFIFO))
    STEP(ANY_CALL(ONE_OF(SYS_symlink, SYS_link, SYS_rename), path(), path()))
    STEP(CALL(symlinkat, path(), directory(), path()))
    STEP(CALL(linkat, directory(), path(), directory(), path(), at_flags()))
    STEP(ANY_CALL(ONE_OF(SYS_renameat, SYS_renameat2), directory(), path(), directory(), path(), below(4)))
    STEP(ANY_CALL(ONE_OF(SYS_unlink, SYS_rmdir, SYS_chdir), path()))
    STEP(CALL(unlinkat, directory(), path(), at_flags()))
    STEP(one_in(2) ? CALL(readlink, path(), output(), length()) : CALL(readlinkat, directory(), path(), output(), length()))
    STEP(ANY_CALL(ONE_OF(SYS_getdents, SYS_getdents64), some(FOLDER), buffer(), last_length))
    STEP(one_in(2) ? CALL(getcwd, buffer(), last_length) : CALL(fchdir, some(FOLDER)))
    STEP(one_in(8) ? CALL(chroot, path()) : CALL(umask, ONE_OF(0, 022, small())))
    STEP(ANY_CALL(ONE_OF(SYS_stat, SYS_lstat, SYS_statfs), path(), output()))
    STEP(ANY_CALL(ONE_OF(SYS_fstat, SYS_fstatfs), descriptor(), output()))
    STEP(one_in(2) ? CALL(newfstatat, directory(), path(), output(), at_flags()) : CALL(statx, directory(), path(), at_flags(), 0xfff, output()))
    STEP(one_in(2) ? CALL(access, path(), below(8)) : ANY_CALL(ONE_OF(SYS_faccessat, SYS_faccessat2), directory(), path(), below(8), at_flags()))
    STEP(one_in(2) ? CALL(chmod, path(), mode()) : one_in(2) ? CALL(fchmod, descriptor(), mode()) : CALL(fchmodat, directory(), path(), mode()))
    STEP(ANY_CALL(ONE_OF(SYS_chown, SYS_lchown), path(), user(), user()))
    STEP(one_in(2) ? CALL(fchown, descriptor(), user(), user()) : CALL(fchownat, directory(), path(), user(), user(), at_flags()))
    STEP(ANY_CALL(ONE_OF(SYS_utime, SYS_utimes), path(), optional(interval(MICRO))))
    STEP(ANY_CALL(ONE_OF(SYS_utimensat, SYS_futimesat), directory(), optional(path()), optional(interval(MICRO)), at_flags()))
    STEP(CALL(truncate, path(), offset()))
    STEP(ANY_CALL(ONE_OF(SYS_setxattr, SYS_lsetxattr, SYS_getxattr, SYS_lgetxattr, SYS_removexattr, SYS_lremovexattr), path(), attribute(), buffer(), last_length, below(3)))
    STEP(ANY_CALL(ONE_OF(SYS_fsetxattr, SYS_fgetxattr, SYS_fremovexattr), file(), attribute(), buffer(), last_length, below(3)))
    STEP(one_in(2) ? CALL(flistxattr, file(), output(), length()) : ANY_CALL(ONE_OF(SYS_listxattr, SYS_llistxattr), path(), output(), length()))
    STEP(remember(INOTIFY, ANY_CALL(ONE_OF(SYS_inotify_init, SYS_inotify_init1), new_flags())))
    STEP(CALL(inotify_add_watch, some(INOTIFY), path(), IN_ALL_EVENTS | SOME_OF(IN_ONESHOT, IN_MASK_ADD, IN_ONLYDIR, IN_DONT_FOLLOW, IN_EXCL_UNLINK)))
    STEP(one_in(3) ? CALL(inotify_rm_watch, some(INOTIFY), small()) : CALL(read, some(INOTIFY), buffer(), last_length))
    STEP(CALL(fsync, some(ONE_OF(FILES, FOLDER))))
)

static long protection(void)
{
    return ONE_OF(PROT_READ | PROT_WRITE, PROT_READ | PROT_WRITE, PROT_READ, below(8));
}

static long map_flags(void)
{
    return ONE_OF(MAP_PRIVATE, MAP_SHARED) | ONE_OF(MAP_FIXED, MAP_FIXED, MAP_FIXED_NOREPLACE, 0) | SOME_OF(MAP_POPULATE, MAP_GROWSDOWN, MAP_NORESERVE, MAP_32BIT, MAP_LOCKED, 0, 0);
}

static void look_at_result(long address)
{
    if (address > 0)
        look_at(address + below(2) * PAGE);
}

SUBJECT(memory,
    STEP(look_at_result(CALL(mmap, page(), pages(), protection(), map_flags() | MAP_ANONYMOUS, -1)))
    STEP(look_at_result(CALL(mmap, page(), pages(), protection(), map_flags(), file(), offset() & -PAGE)))
    STEP(CALL(munmap, page(), pages()))
    STEP(CALL(mprotect, page(), pages(), protection() | SOME_OF(PROT_GROWSDOWN, 0, 0, 0)))
    STEP(look_at_result(CALL(mremap, page(), ONE_OF(0, pages(), PAGE, PAGE), pages(), ONE_OF(0, 1, 3, 3, 5), page())))
    STEP(CALL(madvise, page(), pages(), ONE_OF(MADV_DONTNEED, MADV_REMOVE, MADV_FREE, MADV_DONTFORK, MADV_WIPEONFORK, below(26))))
    STEP(ANY_CALL(ONE_OF(SYS_msync, SYS_mlock, SYS_mlock2, SYS_munlock), page(), pages(), below(5)))
    STEP(CALL(mincore, page(), pages(), output()))
    STEP(ANY_CALL(ONE_OF(SYS_mlockall, SYS_munlockall, SYS_munlockall, SYS_membarrier), ONE_OF(small(), 1l << below(8))))
    STEP(look_at_result(CALL(brk, (long)sbrk(0) + pages()) - 2 * PAGE))
    STEP(look_at(page()))
    STEP(look_at(page()))
    STEP(CALL(ftruncate, file(), offset()))
    STEP(ANY_CALL(ONE_OF(SYS_pread64, SYS_pwrite64), file(), page() + below(PAGE), length(), offset()))
    STEP(CALL(fallocate, file(), 3, offset(), offset()))
    STEP(look_at_result(CALL(shmat, some(SEGMENT), optional(page()), SOME_OF(SHM_RDONLY, SHM_REMAP, SHM_RND))))
    STEP(CALL(futex, page(), ONE_OF(FUTEX_WAKE, FUTEX_TRYLOCK_PI, FUTEX_WAKE_OP), 1, 0, page(), random_word()))
    STEP(one_in(2) ? start_process(NULL) : start_thread())
)

/* An ELF program that only exits, or a script, with a few of its fields changed. */
static void execute_something(void)
{
    struct {
        Elf64_Ehdr header;
        Elf64_Phdr segments[3];
        char code[8], interpreter[16];
    } image = {
        {{0x7f, 'E', 'L', 'F', 2, 1, 1}, ONE_OF(ET_EXEC, ET_DYN), EM_X86_64, 1, 0x400000 + 232, 64, 0, 0, 64, 56, 3, 0, 0, 0},
        {{PT_LOAD, PF_R | PF_X, 0, 0x400000, 0, 256, 256, PAGE},
         {PT_LOAD, PF_R | PF_W, 0, 0x401000, 0, small(), pages(), PAGE},
         {ONE_OF(PT_NULL, PT_INTERP, PT_GNU_STACK, PT_PHDR), below(8), 240, 0, 0, 4, 4, 1}},
        "\x6a\x3c\x58\x0f\x05",
        "./x",
    };
    for (int count = below(4); count > 0; count--)
        ((long *)&image)[2 + below(27)] = edge();
    if (one_in(5))
        sprintf((char *)&image, "#!%.100s %.100s\n", one_in(2) ? "./x" : (char *)path(), (char *)path());
    const char *const name = one_in(2) ? "./x" : "./y";
    const int out = open(name, O_WRONLY | O_CREAT | O_TRUNC, 0777);
    (void)!write(out, &image, one_in(8) ? below(sizeof image) : sizeof image);
    close(out);
    const long strings[] = {path(), path(), one_in(4) ? edge() : 0, 0}, list = copy(strings, sizeof strings);
    if (one_in(2))
        CALL(execve, string(name), optional(list), optional(list));
    else
        CALL(execveat, open(name, ONE_OF(O_PATH, O_RDONLY | O_CLOEXEC)), string(""), list, list, AT_EMPTY_PATH);
}

static void end_thread(void)
{
    ANY_CALL(ONE_OF(SYS_exit, SYS_exit_group), small());
}

static long clone_flags(void)
{
    return ONE_OF(0, CLONE_VM, CLONE_VM | CLONE_VFORK, CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD) |
           SOME_OF(CLONE_FS, CLONE_FILES, CLONE_SIGHAND, CLONE_PARENT, CLONE_PIDFD, CLONE_SETTLS, CLONE_PARENT_SETTID, CLONE_CHILD_SETTID, CLONE_CHILD_CLEARTID, CLONE_SYSVSEM, CLONE_VFORK);
}

static long robust_list(void)
{
    static long head[3];
    head[0] = ONE_OF((long)head, page(), edge()), head[1] = ONE_OF(0, 8, edge()), head[2] = ONE_OF(0, futex_word(), edge());
    return (long)head;
}

SUBJECT(processes,
    STEP(start_process((void (*[])(void)){NULL, NULL, execute_something, execute_something, end_thread}[below(5)]))
    STEP(start_thread())
    STEP(one_in(6) ? remember(PROCESS, ANY_CALL(ONE_OF(SYS_fork, SYS_vfork), 0)) : 0)
    STEP(one_in(3) ? remember(PROCESS, CALL(clone, clone_flags() | ONE_OF(0, SIGCHLD, below(256)), optional(page()), output(), futex_word(), edge())) : 0)
    STEP(one_in(3) ? remember(PROCESS, CALL(clone3, COPY(struct clone_args, clone_flags(), output(), futex_word(), output(), ONE_OF(0, SIGCHLD), 0, 0, edge(), 0, 0, 0), ONE_OF(64, 88, small()))) : 0)
    STEP(CALL(execve, path(), 0, 0))
    STEP(CALL(wait4, ONE_OF(-1, process()), optional(output()), WNOHANG * !one_in(4) | SOME_OF(WUNTRACED, WCONTINUED, __WALL, __WCLONE), optional(output())))
    STEP(CALL(waitid, below(4), one_in(2) ? process() : some(PIDFD), optional(output()), WNOHANG * !one_in(4) | WEXITED | SOME_OF(WSTOPPED, WCONTINUED, WNOWAIT), optional(output())))
    STEP(remember(PIDFD, CALL(pidfd_open, process(), SOME_OF(O_NONBLOCK))))
    STEP(CALL(arch_prctl, ONE_OF(ARCH_SET_GS, ARCH_GET_GS, ARCH_GET_FS), one_in(2) ? output() : edge()))
    STEP(CALL(prctl, ONE_OF(PR_SET_NAME, PR_GET_NAME, PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER, below(66)), ONE_OF(path(), output(), small())))
    STEP(CALL(futex, futex_word(), below(14) | SOME_OF(FUTEX_PRIVATE_FLAG, FUTEX_CLOCK_REALTIME), small(), one_in(3) ? small() : time_value(NANO), futex_word(), ONE_OF(0, -1, random_word())))
    STEP(CALL(futex, futex_word(), ONE_OF(FUTEX_WAIT, FUTEX_WAKE, FUTEX_LOCK_PI, FUTEX_UNLOCK_PI), below(2), time_value(NANO)))
    STEP(one_in(2) ? CALL(set_tid_address, futex_word()) : one_in(2) ? CALL(set_robust_list, robust_list(), 24) : CALL(get_robust_list, process(), output(), output()))
    STEP(ANY_CALL(ONE_OF(SYS_getpid, SYS_getppid, SYS_gettid, SYS_getpgid, SYS_getpgrp, SYS_setpgid, SYS_setpgid, SYS_getsid, SYS_setsid, SYS_sched_yield), process(), process()))
    STEP(ANY_CALL(ONE_OF(SYS_setuid, SYS_setreuid, SYS_setresuid, SYS_setfsuid, SYS_setgid, SYS_setregid, SYS_setresgid, SYS_setfsgid), user(), user(), user()))
    STEP(ANY_CALL(ONE_OF(SYS_getresuid, SYS_getresgid, SYS_getcpu, SYS_uname, SYS_sysinfo, SYS_times), output(), output(), output()))
    STEP(ANY_CALL(ONE_OF(SYS_getgroups, SYS_setgroups, SYS_getrusage), small(), output()))
    STEP(ANY_CALL(ONE_OF(SYS_capget, SYS_capset), COPY(long, 0x20080522 | process() << 32), output()))
    STEP(ANY_CALL(ONE_OF(SYS_getpriority, SYS_setpriority), below(3), ONE_OF(process(), user()), small() - 20))
    STEP(ANY_CALL(ONE_OF(SYS_sched_setscheduler, SYS_sched_getscheduler), process(), below(7), COPY(int, below(2))))
    STEP(ANY_CALL(ONE_OF(SYS_sched_setparam, SYS_sched_getparam, SYS_sched_rr_get_interval), process(), COPY(struct timespec, below(2), 0)))
    STEP(ANY_CALL(ONE_OF(SYS_sched_setaffinity, SYS_sched_getaffinity), process(), ONE_OF(8, 128, small()), COPY(long, ONE_OF(-1, 1, 2))))
    STEP(ANY_CALL(ONE_OF(SYS_getrandom, SYS_sethostname), buffer(), last_length, below(4)))
    STEP(const long value = edge(); CALL(prlimit64, process(), below(17), one_in(2) ? COPY(struct rlimit, value, value) : 0, optional(output())))
    STEP(remember(FILES, CALL(open, path(), O_RDONLY)); CALL(read, file(), buffer(), last_length))
)

/* It has the shape of the kernel's, and returns through the C library's restorer. */
static long signal_action(void)
{
    long action[4];
    syscall(SYS_rt_sigaction, SIGUSR2, NULL, action, 8);
    action[0] = one_in(4) ? ONE_OF((long)SIG_IGN, (long)SIG_IGN, (long)SIG_DFL, edge()) : (long)on_signal;
    action[1] |= SOME_OF(SA_RESTART, SA_ONSTACK, SA_NODEFER, SA_RESETHAND, SA_NOCLDWAIT, SA_NOCLDSTOP);
    action[3] = *(long *)signal_set();
    return copy(action, sizeof action);
}

SUBJECT(signals,
    STEP(CALL(rt_sigaction, signal_number(), optional(signal_action()), optional(output()), 8))
    STEP(CALL(rt_sigprocmask, below(3), optional(signal_set()), optional(output()), 8))
    STEP(CALL(rt_sigpending, output(), 8))
    STEP(CALL(sigaltstack, optional(COPY(stack_t, (void *)page(), ONE_OF(0, 0, SS_DISABLE, 1u << 31), pages())), optional(output())))
    STEP(one_in(4) ? ANY_CALL(ONE_OF(SYS_rt_sigsuspend, SYS_pause), signal_set(), 8) : 0)
    STEP(CALL(rt_sigtimedwait, signal_set(), optional(output()), time_value(NANO), 8))
    STEP(remember(COUNTER, ANY_CALL(ONE_OF(SYS_signalfd, SYS_signalfd4), ONE_OF(-1, some(COUNTER)), signal_set(), 8, new_flags())))
    STEP(ANY_CALL(ONE_OF(SYS_kill, SYS_tkill), process() * ONE_OF(1, 1, -1), signal_number()))
    STEP(CALL(tgkill, process(), process(), signal_number()))
    STEP(CALL(rt_sigqueueinfo, process(), signal_number(), signal_information()))
    STEP(CALL(rt_tgsigqueueinfo, process(), process(), signal_number(), signal_information()))
    STEP(CALL(pidfd_send_signal, some(PIDFD), signal_number(), optional(signal_information())))
    STEP(ANY_CALL(ONE_OF(SYS_clock_gettime, SYS_clock_getres), clock_id(), output()))
    STEP(ANY_CALL(ONE_OF(SYS_gettimeofday, SYS_time), optional(output()), optional(output())))
    STEP(one_in(2) ? CALL(clock_settime, clock_id(), COPY(struct timespec, edge(), small())) : CALL(settimeofday, COPY(struct timespec, edge(), small()), 0))
    STEP(one_in(2) ? CALL(nanosleep, time_value(NANO), optional(output())) : CALL(clock_nanosleep, clock_id(), below(2), time_value(NANO), optional(output())))
    STEP(one_in(3) ? CALL(alarm, small()) : one_in(2) ? CALL(getitimer, below(3), output()) : CALL(setitimer, below(3), interval(MICRO), optional(output())))
    STEP(int *const id = (int *)output(); if (CALL(timer_create, clock_id(), optional(signal_event()), (long)id) == 0) remember(TIMER, *id))
    STEP(CALL(timer_settime, some(TIMER), below(2), interval(NANO), optional(output())))
    STEP(ANY_CALL(ONE_OF(SYS_timer_gettime, SYS_timer_getoverrun, SYS_timer_delete), some(TIMER), output()))
    STEP(remember(COUNTER, CALL(timerfd_create, clock_id(), new_flags())))
    STEP(one_in(3) ? CALL(timerfd_gettime, some(COUNTER), output()) : CALL(timerfd_settime, some(COUNTER), below(4), interval(NANO), optional(output())))
    STEP(CALL(read, some(COUNTER), buffer(), last_length))
    STEP(one_in(4) ? start_process(NULL) : one_in(3) ? start_thread() : (void)0)
)

static long key(void)
{
    return ONE_OF(IPC_PRIVATE, 1, 2, BYSTANDER_KEY);
}

static long ipc_flags(void)
{
    return ONE_OF(0, IPC_CREAT | 0666, IPC_CREAT | mode() % 01000, IPC_CREAT | IPC_EXCL | 0600);
}

static long operations(void)
{
    struct sembuf list[3];
    for (size_t index = 0; index < COUNT(list); index++)
        list[index] = (struct sembuf){below(3), ONE_OF(-1, 0, 1, 1, 32767, -32768), SOME_OF(SEM_UNDO, IPC_NOWAIT)};
    return copy(list, sizeof list);
}

static long queue_name(void)
{
    return one_in(4) ? path() : string((const char *[]){"a", "b", "private"}[below(3)]);
}

static long queue_attributes(void)
{
    return COPY(struct mq_attr, .mq_flags = SOME_OF(O_NONBLOCK), .mq_maxmsg = small(), .mq_msgsize = length());
}

SUBJECT(ipc,
    STEP(remember(SEGMENT, CALL(shmget, key(), ONE_OF(0, pages()), ipc_flags())))
    STEP(look_at_result(CALL(shmat, some(SEGMENT), optional(page()), SOME_OF(SHM_RDONLY, SHM_REMAP, SHM_RND))))
    STEP(CALL(shmdt, page()))
    STEP(CALL(shmctl, some(SEGMENT), ONE_OF(IPC_STAT, IPC_SET, IPC_RMID, below(16)), output()))
    STEP(remember(SEMAPHORES, CALL(semget, key(), small(), ipc_flags())))
    STEP(ANY_CALL(ONE_OF(SYS_semop, SYS_semtimedop, SYS_semtimedop), some(SEMAPHORES), operations(), 1 + below(3), time_value(NANO)))
    STEP(CALL(semctl, some(SEMAPHORES), below(4), below(21), one_in(3) ? small() : output()))
    STEP(remember(MESSAGES, CALL(msgget, key(), ipc_flags())))
    STEP(CALL(msgsnd, some(MESSAGES), COPY(long, small()), length(), SOME_OF(IPC_NOWAIT)))
    STEP(CALL(msgrcv, some(MESSAGES), output(), length(), small() * ONE_OF(1, -1ul), IPC_NOWAIT * !one_in(4) | SOME_OF(MSG_NOERROR, MSG_EXCEPT, MSG_COPY)))
    STEP(CALL(msgctl, some(MESSAGES), ONE_OF(IPC_STAT, IPC_SET, IPC_RMID, below(16)), output()))
    STEP(remember(QUEUE, CALL(mq_open, queue_name(), open_flags(), mode(), optional(queue_attributes()))))
    STEP(one_in(3) ? CALL(mq_unlink, queue_name()) : CALL(mq_getsetattr, some(QUEUE), optional(queue_attributes()), optional(output())))
    STEP(CALL(mq_timedsend, some(QUEUE), buffer(), last_length, small(), time_value(NANO)))
    STEP(CALL(mq_timedreceive, some(QUEUE), output(), ONE_OF(8192, length()), optional(output()), time_value(NANO)))
    STEP(CALL(mq_notify, some(QUEUE), optional(signal_event())))
    STEP(one_in(4) ? start_process(NULL) : (void)0)
)

static long socket_type(void)
{
    return ONE_OF(SOCK_STREAM, SOCK_STREAM, SOCK_DGRAM, SOCK_DGRAM, SOCK_SEQPACKET, SOCK_RAW) | new_flags();
}

static long message_flags(void)
{
    return MSG_DONTWAIT * !one_in(6) | SOME_OF(MSG_PEEK, MSG_OOB, MSG_TRUNC, MSG_WAITALL, MSG_MORE, MSG_NOSIGNAL, MSG_CMSG_CLOEXEC, MSG_WAITFORONE, MSG_ERRQUEUE);
}

static long message_headers(void)
{
    struct mmsghdr list[2] = {{*(struct msghdr *)message_header(), 0}, {*(struct msghdr *)message_header(), 0}};
    return copy(list, sizeof list);
}

static long level(void)
{
    return ONE_OF(SOL_SOCKET, SOL_SOCKET, IPPROTO_IP, IPPROTO_TCP, IPPROTO_UDP, IPPROTO_IPV6, SOL_NETLINK);
}

static long any_socket(void)
{
    return some(SOCKET);
}

/* Random calls seldom make both ends agree. */
static void connect_to_listener(int family, int type)
{
    struct sockaddr_storage address = {.ss_family = family};
    socklen_t size = family == AF_UNIX ? sizeof address.ss_family : sizeof address;
    const int listener = remember(SOCKET, socket(family, type | SOCK_NONBLOCK, 0));
    if (family != AF_UNIX)
        ((struct sockaddr_in *)&address)->sin_port = htons(ONE_OF(0, TCP_PORT, UDP_PORT));
    bind(listener, (struct sockaddr *)&address, size);
    listen(listener, below(3));
    size = sizeof address;
    getsockname(listener, (struct sockaddr *)&address, &size);
    connect(remember(SOCKET, socket(family, type | SOCK_NONBLOCK, 0)), (struct sockaddr *)&address, size);
    if (!one_in(4))
        remember(SOCKET, accept4(listener, NULL, NULL, new_flags()));
}

static void ask_for_interfaces(void)
{
    const int link = remember(SOCKET, socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK, 0));
    const long request = COPY(struct nlmsghdr, ONE_OF(16, 20, 32), ONE_OF(RTM_GETLINK, RTM_GETADDR, small()), NLM_F_REQUEST | ONE_OF(0, NLM_F_DUMP, NLM_F_ACK), 0, 0);
    COPY(struct ifinfomsg, .ifi_family = ONE_OF(0, AF_INET, AF_INET6), .ifi_index = small());
    CALL(write, link, request, ONE_OF(32, small()));
    CALL(read, link, buffer(), last_length);
}

SUBJECT(sockets,
    STEP(remember(SOCKET, CALL(socket, ONE_OF(AF_UNIX, AF_INET, AF_INET, AF_INET6, AF_NETLINK), socket_type(), ONE_OF(0, 0, 0, 0, IPPROTO_UDPLITE))))
    STEP(int *const ends = (int *)output(); remember_pair(SOCKET, CALL(socketpair, AF_UNIX, socket_type(), 0, (long)ends), ends))
    STEP(one_in(2) ? connect_to_listener(ONE_OF(AF_UNIX, AF_INET, AF_INET6), ONE_OF(SOCK_STREAM, SOCK_STREAM, SOCK_DGRAM)) : (void)0)
    STEP(CALL(bind, any_socket(), socket_address(), last_length))
    STEP(CALL(connect, any_socket(), socket_address(), last_length))
    STEP(CALL(connect, any_socket(), socket_address(), last_length))
    STEP(ANY_CALL(ONE_OF(SYS_listen, SYS_shutdown), any_socket(), small()))
    STEP(remember(SOCKET, ANY_CALL(ONE_OF(SYS_accept, SYS_accept4), any_socket(), optional(output()), COPY(int, small()), new_flags())))
    STEP(ANY_CALL(ONE_OF(SYS_getsockname, SYS_getpeername), any_socket(), output(), COPY(int, small())))
    STEP(CALL(sendto, any_socket(), buffer(), last_length, message_flags(), optional(socket_address()), last_length))
    STEP(CALL(recvfrom, any_socket(), buffer(), last_length, message_flags(), optional(output()), COPY(int, small())))
    STEP(CALL(sendmsg, any_socket(), message_header(), message_flags()))
    STEP(CALL(recvmsg, any_socket(), message_header(), message_flags()))
    STEP(ANY_CALL(ONE_OF(SYS_sendmmsg, SYS_recvmmsg), any_socket(), message_headers(), below(3), message_flags(), optional(time_value(NANO))))
    STEP(CALL(setsockopt, any_socket(), level(), below(ONE_OF(22, 80)), COPY(struct timespec, ONE_OF(0, 1, 1, edge()), small()), ONE_OF(4, 4, 16, small())))
    STEP(CALL(getsockopt, any_socket(), level(), below(ONE_OF(22, 80)), output(), COPY(int, ONE_OF(4, length()))))
    STEP(ANY_CALL(ONE_OF(SYS_read, SYS_write, SYS_write), any_socket(), buffer(), last_length))
    STEP(CALL(ioctl, any_socket(), ONE_OF(FIONREAD, TIOCOUTQ, SIOCATMARK, 0x8900 + below(0x50)), one_in(2) ? COPY(struct ifreq, .ifr_name = "lo") : COPY(struct ifconf, length(), {(char *)output()})))
    STEP(CALL(poll, COPY(struct pollfd, any_socket(), -1, 0), 1, below(3)))
    STEP(CALL(setsockopt, any_socket(), SOL_SOCKET, ONE_OF(SO_PASSCRED, SO_REUSEPORT, SO_RCVBUF, SO_SNDBUF, SO_PEEK_OFF, SO_RCVLOWAT), COPY(int, small()), 4))
    STEP(one_in(3) ? ask_for_interfaces() : (void)0)
    STEP(CALL(close, any_socket()))
)

static void open_terminal(void)
{
    const int master = remember(TERMINAL, open("/dev/ptmx", O_RDWR | O_NONBLOCK | O_NOCTTY));
    unlockpt(master);
    remember(TERMINAL, open(ptsname(master) ?: "", O_RDWR | new_flags() | SOME_OF(O_NOCTTY)));
}

static long terminal_settings(void)
{
    struct termios settings = {.c_iflag = random_word(), .c_oflag = random_word(), .c_cflag = random_word(), .c_lflag = random_word()};
    for (size_t index = 0; index < NCCS; index++)
        settings.c_cc[index] = below(ONE_OF(2, 32, 256));
    return copy(&settings, sizeof settings);
}

SUBJECT(terminals,
    STEP(one_in(4) ? open_terminal() : (void)0)
    STEP(CALL(write, some(TERMINAL), buffer(), last_length))
    STEP(CALL(write, some(TERMINAL), buffer(), last_length))
    STEP(CALL(read, some(TERMINAL), buffer(), last_length))
    STEP(CALL(ioctl, some(TERMINAL), ONE_OF(TCSETS, TCSETSW, TCSETSF), terminal_settings()))
    STEP(CALL(ioctl, some(TERMINAL), ONE_OF(TCXONC, TCFLSH, TIOCSCTTY, TIOCNOTTY, TCSBRK, TIOCSIG), below(4)))
    STEP(CALL(ioctl, some(TERMINAL), ONE_OF(TIOCSPGRP, TIOCPKT, TIOCSPTLCK, TIOCSWINSZ, TIOCSTI), COPY(long, process())))
    STEP(CALL(ioctl, some(TERMINAL), 0x5400 + below(0x60), output()))
    STEP(ANY_CALL(ONE_OF(SYS_setsid, SYS_setpgid), process(), process()))
    STEP(one_in(4) ? CALL(close, some(TERMINAL)) : CALL(poll, COPY(struct pollfd, some(TERMINAL), -1, 0), 1, 1))
    STEP(one_in(4) ? start_process(NULL) : (void)0)
)

static long anything(void)
{
    return ((long (*const[])(void)){descriptor, small, small, edge, output, buffer, path, page, process, vectors})[below(10)]();
}

SUBJECT(others,
    STEP(ANY_CALL(one_in(50) ? edge() : (long)below(470), anything(), anything(), anything(), anything(), anything(), anything()))
)

static int (*const SUBJECTS[])(int) = {transfers, descriptors, names, memory, processes, signals, ipc, sockets, terminals, others};
static size_t favourites[2];

void choose_subjects(void)
{
    for (size_t index = 0; index < COUNT(favourites); index++)
        favourites[index] = below(COUNT(SUBJECTS));
}

void make_random_call(void)
{
    int (*const subject)(int) = SUBJECTS[one_in(8) ? below(COUNT(SUBJECTS)) : favourites[below(COUNT(favourites))]];
    subject(below(subject(-1)));
}

void open_every_kind(void)
{
    int ends[2], timer;
    remember(FILES, open("/data/3", O_RDONLY));
    remember(FILES, open(one_in(2) ? "/tmp/public" : "/volume/public", O_RDONLY));
    remember(FILES, memfd_create("a", MFD_ALLOW_SEALING));
    (void)!ftruncate(remember(FILES, open("a", O_RDWR | O_CREAT, 0777)), 5 * PAGE + 1);
    remember(FOLDER, open(".", O_DIRECTORY));
    remember_pair(PIPE, pipe2(ends, O_NONBLOCK), ends);
    remember_pair(SOCKET, socketpair(AF_UNIX, ONE_OF(SOCK_STREAM, SOCK_DGRAM, SOCK_SEQPACKET), 0, ends), ends);
    connect_to_listener(AF_INET, ONE_OF(SOCK_STREAM, SOCK_DGRAM));
    remember(EPOLL, epoll_create1(0));
    inotify_add_watch(remember(INOTIFY, inotify_init1(IN_NONBLOCK)), ".", IN_ALL_EVENTS);
    remember(COUNTER, eventfd(0, EFD_NONBLOCK));
    remember(COUNTER, timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK));
    remember(QUEUE, mq_open("/a", O_RDWR | O_CREAT, 0666, NULL));
    remember(PIDFD, syscall(SYS_pidfd_open, bystander ?: getpid(), 0));
    remember(SEGMENT, shmget(1, 3 * PAGE, IPC_CREAT | 0666));
    remember(SEMAPHORES, semget(1, 3, IPC_CREAT | 0666));
    remember(MESSAGES, msgget(1, IPC_CREAT | 0666));
    if (syscall(SYS_timer_create, CLOCK_MONOTONIC, NULL, &timer) == 0)
        remember(TIMER, timer);
    open_terminal();
    mmap((void *)page(), 24 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}
