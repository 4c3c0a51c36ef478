#include "arguments.h"

#include <arpa/inet.h>
#include <limits.h>
#include <linux/netlink.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/un.h>

enum { REMEMBERED = 6, PLAYGROUND = 0x20000000, PLAYGROUND_PAGES = 48 };

__thread char *arena;
__thread size_t arena_used;
__thread long last_length;

static long known[KINDS][REMEMBERED];
static unsigned known_count[KINDS];

long remember(enum kind kind, long result)
{
    if (result >= 0)
        known[kind][known_count[kind]++ % REMEMBERED] = result;
    return result;
}

long some(enum kind kind)
{
    if (one_in(12))
        kind = kind < PROCESS ? below(PROCESS) : kind;
    const unsigned count = known_count[kind];
    if (count == 0 || one_in(20))
        return below(kind < PROCESS ? 40 : 4);
    return known[kind][(count - 1 - below(below(count < REMEMBERED ? count : REMEMBERED) + 1)) % REMEMBERED];
}

long descriptor(void)
{
    return some(one_in(2) ? ONE_OF(FILES, PIPE, SOCKET) : (long)below(PROCESS));
}

long process(void)
{
    const long pid = one_in(2) ? some(PROCESS) : ONE_OF(0, 0, known[PROCESS][0], bystander, bystander, 1);
    /* Root would end the run by ending the supervisor. */
    return pid == 2 && !bystander ? 0 : pid;
}

long edge(void)
{
    const long near = ONE_OF(0, 0, 0, -1, 1, -PAGE, -8, 8);
    switch (below(4)) {
    case 0:
        return (1ul << below(64)) + near;
    case 1:
        return (unsigned long)ONE_OF(0, INT_MAX, INT_MIN, UINT_MAX, LONG_MAX, LONG_MIN, 1000000000, USHRT_MAX) + near;
    case 2:
        /* The ends of a process's addresses, and the kernel's image, frames and heap. */
        return ONE_OF(0x7f8000000000, 0x7fff00000000, 0x800000000000, 0xffffffff80000000, 0xffffff8002001000, 0xffffffd000000000) + near;
    default:
        return one_in(2) ? (long)arena + ARENA_SIZE - (long)below(24) : (long)random_word() >> below(64);
    }
}

long small(void)
{
    return one_in(16) ? edge() : (long)below(ONE_OF(2, 4, 10, 70));
}

long length(void)
{
    return one_in(12) ? edge() : (long)below(ONE_OF(2, 20, 300, PAGE, 3 * PAGE));
}

long offset(void)
{
    return one_in(6) ? edge() : ONE_OF(0, 0, below(100), below(8) * PAGE, below(40 * PAGE));
}

long user(void)
{
    return ONE_OF(-1, -1, 0, HOSTILE_USER, HOSTILE_USER, BYSTANDER_USER);
}

long mode(void)
{
    return one_in(4) ? below(010000) : 0777;
}

long signal_number(void)
{
    return one_in(12) ? (long)below(66) : ONE_OF(0, SIGUSR1, SIGUSR1, SIGALRM, SIGCHLD, SIGCONT, SIGIO, SIGTSTP, 34, 35, 64);
}

long clock_id(void)
{
    return one_in(6) ? (long)(~(unsigned long)process() << 3 | below(8)) : one_in(2) ? (long)below(2) : (long)below(12);
}

long page(void)
{
    return PLAYGROUND + below(PLAYGROUND_PAGES) * PAGE;
}

long pages(void)
{
    return one_in(24) ? edge() : (long)(1 + below(ONE_OF(2, 8, PLAYGROUND_PAGES))) * PAGE - ONE_OF(0, 0, 0, 1);
}

static char *allocate(size_t size)
{
    if (arena_used + size > ARENA_SIZE)
        arena_used = 0;
    char *const start = arena + arena_used;
    arena_used += (size + 7) & ~7ul;
    return start;
}

long copy(const void *value, size_t size)
{
    return (long)memcpy(allocate(size), value, size);
}

long optional(long pointer)
{
    return one_in(3) ? 0 : pointer;
}

long output(void)
{
    return one_in(16) ? page() + PAGE - (long)below(64) : (long)allocate(512);
}

long buffer(void)
{
    last_length = length();
    if (one_in(8))
        return page() + below(PAGE);
    const size_t size = (unsigned long)last_length % (3 * PAGE);
    char *const bytes = memset(allocate(size), ONE_OF(0, 'a', '\n', 0xff), size);
    /* Control characters mean something to a terminal. */
    for (int count = 0; size && count < 8; count++)
        bytes[below(size)] = below(ONE_OF(32, 256));
    return (long)bytes;
}

long vectors(void)
{
    struct iovec parts[4];
    for (size_t index = 0; index < COUNT(parts); index++) {
        parts[index].iov_base = (void *)buffer();
        parts[index].iov_len = last_length;
    }
    last_length = below(COUNT(parts) + 1);
    return copy(parts, sizeof parts);
}

long string(const char *text)
{
    return copy(text, strlen(text) + 1);
}

#define TEXT(...) ((const char *const[]){__VA_ARGS__})[below(COUNT(((const char *const[]){__VA_ARGS__})))]

static const char *name(void)
{
    return one_in(6) ? TEXT(".", "..", "", "private", "public", "closed", "closed/file") : TEXT("a", "b", "c", "d");
}

long path(void)
{
    char text[2 * PAGE];
    switch (below(12)) {
    case 0:
        sprintf(text, "/proc/%ld/%s", process() ?: getpid(),
                TEXT("mem", "environ", "cmdline", "maps", "smaps", "stat", "statm", "status", "comm", "limits", "auxv", "exe", "cwd", "cwd/file", "root",
                     "fd", "fd/6", "fd/8", "fd/10", "fd/12", "fdinfo/6", "task", "mounts", "mountinfo", "oom_score_adj", "."));
        break;
    case 1:
        sprintf(text, "/proc/%s/%s/%ld", TEXT("self", "thread-self"), TEXT("fd", "fd", "fdinfo", "task"), descriptor());
        break;
    case 2:
        strcpy(text, TEXT("/dev/null", "/dev/zero", "/dev/full", "/dev/urandom", "/dev/tty", "/dev/ptmx", "/dev/pts/0", "/dev/pts", "/dev/stdin", "/dev", "/",
                          "/proc", "/proc/meminfo", "/proc/stat", "/proc/uptime", "/proc/cpuinfo", "/proc/loadavg", "/sys/devices/system/cpu/online",
                          "/data", "/data/1", "/data/3", "/data/link", "/dev/attestation/user_report_data", "/dev/attestation/quote", "/dev/attestation/volumes"));
        break;
    case 3: {
        const size_t size = ONE_OF(0, 0, 255, 256, PAGE - 1, PAGE);
        memset(text, ONE_OF('a', '/'), size);
        text[size] = 0;
        break;
    }
    case 4:
    case 5:
        sprintf(text, "%s/%s", name(), name());
        break;
    case 6:
    case 7:
        sprintf(text, "%s/%s", TEXT("/tmp", "/volume", "/volume", "/dev/shm", "/data"), name());
        break;
    default:
        strcpy(text, name());
    }
    return string(text);
}

long directory(void)
{
    return one_in(3) ? some(ONE_OF(FOLDER, FOLDER, FILES)) : AT_FDCWD;
}

long time_value(long units_per_second)
{
    return COPY(struct timespec, one_in(10) ? edge() : 0, one_in(16) ? edge() : (long)below(units_per_second / ONE_OF(200, 100000)));
}

long interval(long units_per_second)
{
    const long first = time_value(units_per_second);
    time_value(units_per_second);
    return first;
}

long signal_set(void)
{
    /* The supervisor ends a wait with SIGUSR2, and a blocked fault is fatal. */
    return COPY(uint64_t, random_word() & ~(one_in(16) ? 0 : 1ul << (SIGUSR2 - 1) | 1ul << (SIGSEGV - 1) | 1ul << (SIGBUS - 1)));
}

long signal_information(void)
{
    return COPY(siginfo_t, .si_signo = signal_number(), .si_code = ONE_OF(SI_QUEUE, SI_TIMER, SI_TKILL, SI_MESGQ, SI_KERNEL, 0, 1, edge()), .si_pid = edge(), .si_uid = edge());
}

long signal_event(void)
{
    return COPY(struct sigevent, .sigev_signo = signal_number(), .sigev_notify = below(5), ._sigev_un._tid = process());
}

long socket_address(void)
{
    const in_port_t port = htons(ONE_OF(0, 80, TCP_PORT, TCP_PORT, UDP_PORT, UDP_PORT, UNPUBLISHED_PORT));
    struct sockaddr_un local = {.sun_family = AF_UNIX};
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = port};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = port};
    switch (below(7)) {
    case 0:
    case 1:
        strcpy(local.sun_path + below(2), name());
        last_length = ONE_OF(2, 4, sizeof local, sizeof local);
        return copy(&local, sizeof local);
    case 2:
    case 3:
    case 4:
        inet_pton(AF_INET, TEXT("0.0.0.0", "127.0.0.1", "127.0.0.1", "169.254.1.1", "169.254.1.2", "192.0.2.1", "224.0.0.1", "255.255.255.255"), &v4.sin_addr);
        last_length = sizeof v4;
        return copy(&v4, sizeof v4);
    case 5:
        inet_pton(AF_INET6, TEXT("::", "::1", "::ffff:127.0.0.1", "::ffff:0.0.0.0", "fd6d:6f74:7465::1", "2001:db8::1", "ff02::1"), &v6.sin6_addr);
        last_length = sizeof v6;
        return copy(&v6, sizeof v6);
    default:
        last_length = ONE_OF(sizeof(struct sockaddr_nl), sizeof v4, small());
        return COPY(struct sockaddr_nl, .nl_family = ONE_OF(AF_UNSPEC, AF_NETLINK), .nl_pid = below(2));
    }
}

long message_header(void)
{
    struct msghdr header = {0};
    if (one_in(3)) {
        header.msg_name = (void *)socket_address();
        header.msg_namelen = last_length;
    }
    header.msg_iov = (void *)vectors();
    header.msg_iovlen = last_length;
    if (one_in(2)) {
        const struct {
            size_t length;
            int level, type, data[4];
        } rights = {CMSG_LEN(4 * below(5)), SOL_SOCKET, SCM_RIGHTS, {some(SOCKET), descriptor(), some(SOCKET), descriptor()}},
          other = {ONE_OF(CMSG_LEN(12), CMSG_LEN(4), small()), ONE_OF(SOL_SOCKET, SOL_IP, SOL_IPV6), ONE_OF(SCM_CREDENTIALS, IP_PKTINFO, IPV6_PKTINFO, small()), {one_in(2) ? getpid() : process(), user(), user()}};
        header.msg_control = (void *)copy(one_in(4) ? &other : &rights, sizeof rights);
        copy(&other, sizeof other);
        header.msg_controllen = ONE_OF(sizeof rights, sizeof rights, CMSG_SPACE(12), 2 * sizeof rights, small());
    }
    return copy(&header, sizeof header);
}

long futex_word(void)
{
    static uint32_t words[2];
    if (one_in(8))
        words[below(2)] = ONE_OF(0, 1, process(), process() | 3ul << 30, edge());
    return one_in(4) ? page() : (long)&words[below(2)];
}
