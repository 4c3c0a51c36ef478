#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

#include "parts.h"

/* Sends a descriptor to this very process. */
static int pass(int descriptor)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof descriptor)];
    } control = {.header = {.cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    char byte = 0;
    struct iovec data = {&byte, 1};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    int ends[2];
    memcpy(CMSG_DATA(&control.header), &descriptor, sizeof descriptor);
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && sendmsg(ends[0], &message, 0) == 1 && close(descriptor) == 0);
    CHECK(recvmsg(ends[1], &message, 0) == 1);
    memcpy(&descriptor, CMSG_DATA(&control.header), sizeof descriptor);
    return descriptor;
}

void descriptors(void)
{
    char folder[] = "/tmp/basics-XXXXXX", bytes[256];
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    CHECK(mkdtemp(folder) && sigprocmask(SIG_BLOCK, &signals, NULL) == 0);
    const int epoll = epoll_create1(0);
    const int sources[] = {pass(eventfd(0, 0)), timerfd_create(CLOCK_MONOTONIC, 0), signalfd(-1, &signals, 0), inotify_init()};
    struct epoll_event event = {.events = EPOLLIN | EPOLLONESHOT};
    for (event.data.u32 = 0; event.data.u32 < 4; event.data.u32++)
        CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, sources[event.data.u32], &event) == 0);
    CHECK(inotify_add_watch(sources[3], folder, IN_DELETE_SELF) > 0);
    for (uint32_t index = 0; index < 4; index++) {
        CHECK(epoll_wait(epoll, &event, 1, 0) == 0);
        CHECK(index == 0   ? eventfd_write(sources[0], 1) == 0
              : index == 1 ? timerfd_settime(sources[1], 0, &(struct itimerspec){.it_value = {0, 1000000}}, NULL) == 0
              : index == 2 ? raise(SIGUSR1) == 0
                           : rmdir(folder) == 0);
        CHECK(epoll_wait(epoll, &event, 1, -1) == 1 && event.data.u32 == index && read(sources[index], bytes, sizeof bytes) > 0);
    }
}

void system_v(void)
{
    const int segment = shmget(IPC_PRIVATE, PAGE, 0600), semaphore = semget(IPC_PRIVATE, 1, 0600), queue = msgget(IPC_PRIVATE, 0600);
    struct {
        long type;
        char text;
    } message = {2, 'm'};
    struct shmid_ds status;
    volatile char *memory = shmat(segment, NULL, 0);
    CHECK(memory != (void *)-1 && shmctl(segment, IPC_RMID, NULL) == 0);
    const pid_t child = fork();
    if (child == 0) {
        CHECK(msgrcv(queue, &message, 1, 2, 0) == 1 && shmctl(segment, IPC_STAT, &status) == 0 && status.shm_nattch == 2);
        *memory = message.text;
        _exit(semop(semaphore, &(struct sembuf){0, 1, 0}, 1));
    }
    CHECK(msgsnd(queue, &message, 1, 0) == 0 && semop(semaphore, &(struct sembuf){0, -1, 0}, 1) == 0 && *memory == 'm');
    CHECK(status_of(child) == 0 && semctl(semaphore, 0, IPC_RMID) == 0 && msgctl(queue, IPC_RMID, NULL) == 0);
}
