/* One check for each kind of fault that the outside suites have found. */
#include <linux/capability.h>
#include <linux/securebits.h>
#include <mqueue.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timex.h>
#include <termios.h>

#include "check.h"

static time_t modification_time(int file)
{
    struct stat status;
    CHECK(fstat(file, &status) == 0);
    return status.st_mtime;
}

static void mapped_write_dates_file(void)
{
    const struct timespec long_ago[2] = {{.tv_sec = 1}, {.tv_sec = 1}};
    const int file = memfd_create("file", 0);
    CHECK(ftruncate(file, PAGE) == 0 && futimens(file, long_ago) == 0);
    char *const shared = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    char *const private = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    CHECK(shared != MAP_FAILED && private != MAP_FAILED);
    write_at(private);
    CHECK(modification_time(file) == 1);
    write_at(shared);
    CHECK(modification_time(file) > 1);
}

static void udp_lite_has_own_ports(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *const name = (struct sockaddr *)&address;
    socklen_t size = sizeof address;
    const int plain = socket(AF_INET, SOCK_DGRAM, 0), lite = socket(AF_INET, SOCK_DGRAM, IPPROTO_UDPLITE);
    CHECK(bind(plain, name, size) == 0 && getsockname(plain, name, &size) == 0 && bind(lite, name, size) == 0);
    char byte;
    CHECK(sendto(lite, "l", 1, 0, name, size) == 1 && sendto(plain, "p", 1, 0, name, size) == 1);
    CHECK(recv(plain, &byte, 1, 0) == 1 && byte == 'p');
    CHECK(recv(lite, &byte, 1, 0) == 1 && byte == 'l');
}

static void splicing_refuses_unknown_flags(void)
{
    int from[2], to[2];
    CHECK(pipe(from) == 0 && pipe(to) == 0 && write(from[1], "x", 1) == 1);
    CHECK(tee(from[0], to[1], 1, ~0u) == -1 && errno == EINVAL);
    CHECK(splice(from[0], NULL, to[1], NULL, 1, ~0u) == -1 && errno == EINVAL);
    CHECK(tee(from[0], to[1], 1, SPLICE_F_MORE) == 1);
}

enum { NOBODY = 65534, KILL = 1 << CAP_KILL, ADMINISTER = 1 << CAP_SYS_ADMIN };

static int set_capabilities(uint32_t effective, uint32_t permitted, uint32_t inheritable)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct data[2] = {{effective, permitted, inheritable}};
    return syscall(SYS_capset, &header, data);
}

static struct __user_cap_data_struct capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct data[2];
    CHECK(syscall(SYS_capget, &header, data) == 0);
    return data[0];
}

static void in_child(void (*check)(void))
{
    const pid_t child = fork();
    if (child == 0) {
        check();
        _exit(0);
    }
    CHECK(status_of(child) == 0);
}

/* The new program's status has a bit for each of the two capabilities that it has. */
static int capabilities_after_exec(void)
{
    const pid_t child = fork();
    if (child == 0)
        _exit(execl("/proc/self/exe", "regressions", "capabilities", NULL));
    return WEXITSTATUS(status_of(child));
}

static void root_gives_up_capabilities(void)
{
    const int file = memfd_create("file", 0);
    CHECK(fchown(file, NOBODY, NOBODY) == 0 && capabilities_after_exec() == 3);
    CHECK(prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN) == 0 && prctl(PR_CAPBSET_READ, CAP_SYS_ADMIN) == 0);
    CHECK(set_capabilities(0, 0, 0) == 0);
    CHECK(fchown(file, 0, 0) == -1 && errno == EPERM);
    CHECK(fchmod(file, 0) == -1 && errno == EPERM);
    CHECK(setuid(NOBODY) == -1 && errno == EPERM);
    CHECK(set_capabilities(KILL, KILL, 0) == -1 && errno == EPERM);
    CHECK(capabilities_after_exec() == 1);
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && capabilities_after_exec() == 0);
}

static void user_loses_capabilities(void)
{
    CHECK(seteuid(NOBODY) == 0 && capabilities().effective == 0);
    CHECK(seteuid(0) == 0 && capabilities().effective & KILL);
    CHECK(prctl(PR_SET_SECUREBITS, SECBIT_KEEP_CAPS_LOCKED) == 0);
    CHECK(prctl(PR_SET_KEEPCAPS, 1) == -1 && errno == EPERM);
    CHECK(setuid(NOBODY) == 0 && capabilities().permitted == 0);
}

/* As `setpriv` does. */
static void user_keeps_capabilities(void)
{
    CHECK(prctl(PR_SET_KEEPCAPS, 1) == 0 && setuid(NOBODY) == 0);
    CHECK(kill(getppid(), 0) == -1 && errno == EPERM);
    CHECK(set_capabilities(KILL, KILL, KILL) == 0 && kill(getppid(), 0) == 0);
    CHECK(capabilities_after_exec() == 0);
    CHECK(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_SYS_ADMIN, 0, 0) == -1 && errno == EPERM);
    CHECK(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_KILL, 0, 0) == 0 && capabilities_after_exec() == 1);
}

static void capabilities_follow_linux(void)
{
    in_child(root_gives_up_capabilities);
    in_child(user_loses_capabilities);
    in_child(user_keeps_capabilities);
}

static void clock_state_can_be_read(void)
{
    struct timex state = {.modes = 0};
    CHECK(adjtimex(&state) >= 0 && state.tick > 0 && labs(state.time.tv_sec - time(NULL)) < 60);
}

#define CHECK_LISTED(id, highest, status_at_index) \
    do { \
        int index = highest; \
        while (index >= 0 && status_at_index != id) \
            index--; \
        CHECK(id >= 0 && index >= 0); \
    } while (0)

/* As `ipcs` does. */
static void ipc_objects_are_listed(void)
{
    const int segment = shmget(IPC_PRIVATE, 3 * PAGE, 0600), set = semget(IPC_PRIVATE, 5, 0600);
    const int queue = msgget(IPC_PRIVATE, 0600);
    struct shm_info memory;
    struct shmid_ds segment_status;
    CHECK_LISTED(segment, shmctl(0, SHM_INFO, (void *)&memory), shmctl(index, SHM_STAT, &segment_status));
    CHECK(memory.shm_tot >= 3 && segment_status.shm_segsz == 3 * PAGE);
    struct seminfo semaphores;
    struct semid_ds set_status;
    CHECK_LISTED(set, semctl(0, 0, SEM_INFO, &semaphores), semctl(index, 0, SEM_STAT, &set_status));
    CHECK(semaphores.semaem >= 5 && semaphores.semvmx == 32767 && set_status.sem_nsems == 5);
    struct msginfo messages;
    struct msqid_ds queue_status;
    CHECK_LISTED(queue, msgctl(0, IPC_INFO, (void *)&messages), msgctl(index, MSG_STAT, &queue_status));
    CHECK(queue_status.msg_qbytes == (size_t)messages.msgmnb);
    CHECK(shmctl(segment, IPC_RMID, NULL) == 0 && semctl(set, 0, IPC_RMID) == 0 && msgctl(queue, IPC_RMID, NULL) == 0);
}

static void message_queue_describes_itself(void)
{
    const mqd_t queue = mq_open("/regressions", O_CREAT | O_RDWR, 0600, NULL);
    CHECK(mq_unlink("/regressions") == 0 && mq_send(queue, "abc", 3, 0) == 0);
    char line[100];
    CHECK(read(queue, line, sizeof line) == 60 && memcmp(line, "QSIZE:3 ", 8) == 0);
    CHECK(read(queue, line, sizeof line) == 0);
}

static void proc_folder_serves_as_pidfd(void)
{
    const pid_t child = fork();
    if (child == 0)
        _exit(pause());
    char path[32];
    snprintf(path, sizeof path, "/proc/%d", child);
    const int folder = open(path, O_DIRECTORY);
    CHECK(syscall(SYS_pidfd_send_signal, folder, SIGKILL, NULL, 0) == 0 && status_of(child) == SIGKILL);
    CHECK(syscall(SYS_pidfd_send_signal, folder, 0, NULL, 0) == -1 && errno == ESRCH);
    CHECK(syscall(SYS_pidfd_send_signal, open("/proc", O_DIRECTORY), 0, NULL, 0) == -1 && errno == EBADF);
}

static void each_cpu_has_folder(void)
{
    char path[64];
    snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%ld", sysconf(_SC_NPROCESSORS_ONLN) - 1);
    CHECK(access(path, X_OK) == 0);
}

static int adjust_oom_score(const char *text)
{
    return write(open("/proc/self/oom_score_adj", O_WRONLY | O_TRUNC), text, strlen(text));
}

static void user_adjusts_inherited_oom_score(void)
{
    char text[8] = "";
    const int file = open("/proc/self/oom_score_adj", O_RDWR);
    CHECK(read(file, text, sizeof text) == 3 && strcmp(text, "-5\n") == 0);
    CHECK(setuid(NOBODY) == 0 && write(file, "7", 1) == 1 && write(file, "-5", 2) == 2);
    CHECK(write(file, "-6", 2) == -1 && errno == EACCES);
}

static void oom_score_can_be_adjusted(void)
{
    CHECK(adjust_oom_score("1001") == -1 && errno == EINVAL);
    CHECK(adjust_oom_score("-5\n") == 3);
    in_child(user_adjusts_inherited_oom_score);
}

static void user_finds_process_1(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3, .pid = 1};
    struct __user_cap_data_struct data[2];
    CHECK(setuid(NOBODY) == 0 && syscall(SYS_capget, &header, data) == 0);
    CHECK(sched_setscheduler(1, SCHED_FIFO, &(struct sched_param){1}) == -1 && errno == EPERM);
}

static void process_1_exists(void)
{
    in_child(user_finds_process_1);
}

/* The quickest of many tries, which no load on the machine makes longer. */
static int64_t time_of_statfs(void)
{
    int64_t least = INT64_MAX;
    for (int try = 0; try < 200; try++) {
        struct statfs status;
        const int64_t start = now(CLOCK_MONOTONIC);
        CHECK(statfs("/", &status) == 0);
        const int64_t time = now(CLOCK_MONOTONIC) - start;
        least = time < least ? time : least;
    }
    return least;
}

static void statfs_ignores_size_of_cache(void)
{
    static char block[16 * PAGE];
    const int64_t before = time_of_statfs();
    const int large = open("/usr/bin/python3", O_RDONLY);
    while (read(large, block, sizeof block) > 0) {
    }
    CHECK(lseek(large, 0, SEEK_CUR) > 1000 * PAGE && time_of_statfs() < 3 * before);
}

static void realtime_spinners_can_be_stopped(void)
{
    volatile int *const must_stop = map(PAGE, MAP_SHARED);
    const long cpus = sysconf(_SC_NPROCESSORS_ONLN);
    CHECK(sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1}) == 0);
    for (long index = 0; index < cpus; index++) {
        if (fork() == 0) {
            alarm(30);
            while (!*must_stop) {
            }
            _exit(0);
        }
    }
    CHECK(sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0}) == 0);
    usleep(100000);
    *must_stop = 1;
    for (int status; wait(&status) > 0;)
        CHECK(status == 0);
}

static void terminal_takes_old_requests(void)
{
    const int terminal = open("/dev/ptmx", O_RDWR);
    struct termio old;
    struct termios new;
    CHECK(ioctl(terminal, TCGETA, &old) == 0 && old.c_lflag & ECHO && old.c_cc[VINTR] == 3);
    old.c_lflag &= ~ECHO;
    old.c_cc[VINTR] = 7;
    CHECK(ioctl(terminal, TCSETAF, &old) == 0 && tcgetattr(terminal, &new) == 0);
    CHECK(!(new.c_lflag & ECHO) && new.c_cc[VINTR] == 7 && new.c_cc[VSUSP] == 26);
    CHECK(ioctl(terminal, TIOCGLCKTRMIOS, &new) == 0 && new.c_lflag == 0);
}

/* A timer slows down while its signal is pending, which fast-timers.c measures. It must then speed up again. */
static void interval_timer_resumes(void)
{
    sigset_t alarms;
    CHECK(sigemptyset(&alarms) == 0 && sigaddset(&alarms, SIGALRM) == 0 && sigprocmask(SIG_BLOCK, &alarms, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL) == 0);
    usleep(300000);
    int64_t least = INT64_MAX;
    for (int count = 0; count < 50; count++) {
        const int64_t start = now(CLOCK_MONOTONIC);
        CHECK(sigwaitinfo(&alarms, NULL) == SIGALRM);
        const int64_t time = now(CLOCK_MONOTONIC) - start;
        least = count > 0 && time < least ? time : least;
    }
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL) == 0 && least < 50000000);
}

/* As Redis and PostgreSQL do. It spoils the first variable. */
static void title_runs_into_environment(void)
{
    char *const title = program_invocation_name, shown[PAGE];
    const size_t length = strlen(title) + 2;
    CHECK(environ[0] == title + length - 1);
    memset(title, 't', length);
    title[length] = 0;
    CHECK(read(open("/proc/self/cmdline", O_RDONLY), shown, sizeof shown) == (ssize_t)length + 1);
    CHECK(strcmp(shown, title) == 0);
}

#define RUN(check) (check(), puts(#check))

/* It must run as root. */
int main(int count, char **arguments)
{
    if (count == 2 && strcmp(arguments[1], "capabilities") == 0)
        return (capabilities().effective & KILL ? 1 : 0) | (capabilities().effective & ADMINISTER ? 2 : 0);
    RUN(mapped_write_dates_file);
    RUN(udp_lite_has_own_ports);
    RUN(splicing_refuses_unknown_flags);
    RUN(capabilities_follow_linux);
    RUN(clock_state_can_be_read);
    RUN(ipc_objects_are_listed);
    RUN(message_queue_describes_itself);
    RUN(proc_folder_serves_as_pidfd);
    RUN(each_cpu_has_folder);
    RUN(oom_score_can_be_adjusted);
    RUN(process_1_exists);
    RUN(statfs_ignores_size_of_cache);
    RUN(realtime_spinners_can_be_stopped);
    RUN(terminal_takes_old_requests);
    RUN(interval_timer_resumes);
    RUN(title_runs_into_environment);
    return 0;
}
