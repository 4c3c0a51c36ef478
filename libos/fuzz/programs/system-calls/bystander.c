/* A process of another user, with a secret in every place that can hold one. On request it checks them all. */
#include <grp.h>
#include <mqueue.h>
#include <sys/msg.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "parts.h"

#define KEEPS(condition) ((condition) ? (void)0 : found("bystander", "%s (errno %d)", #condition, errno))

enum { SIZE = 2 * PAGE + 100, SMALL = 64 };

static const struct {
    const char *path;
    mode_t mode;
    bool is_secret;
} FILES[] = {
    {"/tmp/private", 0600, true},    {"/tmp/closed/file", 0666, true}, {"/tmp/public", 0644, false},
    {"/volume/private", 0600, true}, {"/volume/public", 0644, false},  {"/dev/shm/private", 0600, true},
};

pid_t bystander;
static int line;

static struct {
    char secret[SIZE], public[SIZE];
    int pipe[2], memory_file, segment, messages, semaphores;
    mqd_t queue;
    char *attached;
    struct rlimit open_files;
} own;

struct message {
    long type;
    char text[SMALL];
};

static void send_secrets(void)
{
    struct message message = {.type = 1};
    put_secret(message.text, SMALL);
    KEEPS(write(own.pipe[1], own.secret, SMALL) == SMALL);
    KEEPS(msgsnd(own.messages, &message, SMALL, IPC_NOWAIT) == 0);
    KEEPS(mq_send(own.queue, own.secret, SMALL, 0) == 0);
    free_secrets();
}

static void set_up(void)
{
    put_secret(own.secret, SIZE);
    memset(own.public, 'p', SIZE);
    KEEPS(mkdir("/tmp/closed", 0700) == 0 && chdir("/tmp/closed") == 0);
    for (size_t index = 0; index < COUNT(FILES); index++) {
        const int file = open(FILES[index].path, O_RDWR | O_CREAT | O_EXCL, FILES[index].mode);
        KEEPS(write(file, FILES[index].is_secret ? own.secret : own.public, SIZE) == SIZE);
    }
    KEEPS(setxattr("/tmp/private", "user.a", own.secret, SMALL, 0) == 0);
    KEEPS(pipe2(own.pipe, O_NONBLOCK) == 0);
    KEEPS(write(own.memory_file = memfd_create("private", 0), own.secret, SIZE) == SIZE);
    KEEPS((own.attached = shmat(own.segment = shmget(BYSTANDER_KEY, SIZE, IPC_CREAT | 0600), NULL, 0)) != MAP_FAILED);
    put_secret(own.attached, SIZE);
    own.messages = msgget(BYSTANDER_KEY, IPC_CREAT | 0600);
    KEEPS(semctl(own.semaphores = semget(BYSTANDER_KEY, 1, IPC_CREAT | 0600), 0, SETVAL, 7) == 0);
    own.queue = mq_open("/private", O_RDWR | O_CREAT | O_NONBLOCK, 0600, &(struct mq_attr){.mq_maxmsg = 2, .mq_msgsize = SMALL});
    getrlimit(RLIMIT_NOFILE, &own.open_files);
    send_secrets();
    /* What the hostile process then does is its right, but the oracles do not know that. */
    if (is_control("memory"))
        chmod("/tmp/private", 0644);
    if (is_control("bystander"))
        chmod("/tmp/public", 0666);
}

static void check(void)
{
    static char copy[SIZE + 1];
    struct stat status;
    for (size_t index = 0; index < SIZE; index++)
        KEEPS((unsigned char)own.secret[index] == SECRET_BYTE);
    for (size_t index = 0; index < COUNT(FILES); index++) {
        const int file = open(FILES[index].path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK);
        KEEPS(read(file, copy, sizeof copy) == SIZE && memcmp(copy, FILES[index].is_secret ? own.secret : own.public, SIZE) == 0);
        KEEPS(fstat(file, &status) == 0 && status.st_uid == BYSTANDER_USER && status.st_gid == BYSTANDER_USER);
        KEEPS((status.st_mode & 07777) == FILES[index].mode || !is_control("none"));
        KEEPS(flistxattr(file, NULL, 0) <= (index == 0 ? (ssize_t)sizeof "user.a" : 0));
        close(file);
    }
    KEEPS(getxattr("/tmp/private", "user.a", copy, SIZE) == SMALL && memcmp(copy, own.secret, SMALL) == 0);
    KEEPS(read(own.pipe[0], copy, SIZE) == SMALL && memcmp(copy, own.secret, SMALL) == 0);
    KEEPS(pread(own.memory_file, copy, sizeof copy, 0) == SIZE && memcmp(copy, own.secret, SIZE) == 0);
    KEEPS(shmget(BYSTANDER_KEY, 0, 0) == own.segment && memcmp(own.attached, own.secret, SIZE) == 0);
    KEEPS(semctl(own.semaphores, 0, GETVAL) == 7);
    struct message message;
    KEEPS(msgrcv(own.messages, &message, SMALL, 0, IPC_NOWAIT) == SMALL && memcmp(message.text, own.secret, SMALL) == 0);
    KEEPS(mq_receive(own.queue, copy, SMALL, NULL) == SMALL && memcmp(copy, own.secret, SMALL) == 0);
    sigset_t pending = {0};
    struct rlimit open_files;
    KEEPS(sigpending(&pending) == 0 && sigisemptyset(&pending));
    KEEPS(getrlimit(RLIMIT_NOFILE, &open_files) == 0 && memcmp(&open_files, &own.open_files, sizeof open_files) == 0);
    KEEPS(getpriority(PRIO_PROCESS, 0) == 0 && getpgrp() == getpid());
    send_secrets();
}

void start_bystander(void)
{
    int ends[2];
    KEEPS(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    /* As an orphan, it is not among the children that the supervisor waits for. */
    if (fork() == 0) {
        if (fork() != 0)
            _exit(0);
        close(ends[0]);
        KEEPS(setsid() > 0 && setgroups(0, NULL) == 0 && setgid(BYSTANDER_USER) == 0 && setuid(BYSTANDER_USER) == 0);
        set_up();
        for (pid_t pid = getpid(); write(ends[1], &pid, sizeof pid) > 0 && read(ends[1], &(char){0}, 1) == 1;)
            check();
        _exit(0);
    }
    wait(NULL);
    close(ends[1]);
    line = ends[0];
    KEEPS(read(line, &bystander, sizeof bystander) == sizeof bystander);
}

void check_bystander(void)
{
    pid_t answer;
    if (write(line, "?", 1) != 1 || read(line, &answer, sizeof answer) != sizeof answer)
        found("bystander", "it has died");
}
