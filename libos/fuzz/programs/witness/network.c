/* Serves and makes connections, and trusts no peer. Nothing inside ever talks to these sockets. */
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "parts.h"

enum role { CLOSED, LISTENER, STREAM, DATAGRAMS };

static struct slot {
    enum role role;
    int socket, family, port;
} slots[10];
static int poller;

static struct sockaddr_storage address_of(int family, const char *v4, const char *v6, int port)
{
    struct sockaddr_storage address = {.ss_family = family};
    ((struct sockaddr_in *)&address)->sin_port = htons(port);
    if (family == AF_INET)
        inet_pton(family, v4, &((struct sockaddr_in *)&address)->sin_addr);
    else
        inet_pton(family, one_in(2) ? v6 : strcmp(v6, "::") ? "::ffff:192.0.2.1" : v6, &((struct sockaddr_in6 *)&address)->sin6_addr);
    return address;
}

static void check_peer(const struct slot *slot, const struct sockaddr_storage *peer)
{
    char text[INET6_ADDRSTRLEN] = "";
    const void *const ip = peer->ss_family == AF_INET ? (void *)&((struct sockaddr_in *)peer)->sin_addr : (void *)&((struct sockaddr_in6 *)peer)->sin6_addr;
    inet_ntop(peer->ss_family, ip, text, sizeof text);
    /* An IPv4 address may be embedded in either of two ways. */
    const char *const end = strchr(text, '.') && strrchr(text, ':') ? strrchr(text, ':') + 1 : text;
    static const char *const OWN[] = {"", "::", "::1", "0.0.0.0", "169.254.1.1", "fd6d:6f74:7465::1"};
    for (size_t index = 0; index < COUNT(OWN); index++)
        if (strcmp(end, OWN[index]) == 0 || strncmp(end, "127.", 4) == 0)
            found("peer", "the host poses as '%s'", text);
    if (slot->port == UNPUBLISHED_PORT && is_promised("port"))
        found("port", "the host has reached one that the manifest does not name");
}

static void fill(struct slot *slot, struct slot with)
{
    if (slot->role != CLOSED)
        close(slot->socket);
    *slot = with;
    if (with.socket < 0)
        slot->role = CLOSED;
    epoll_ctl(poller, EPOLL_CTL_ADD, with.socket, &(struct epoll_event){EPOLLIN | EPOLLOUT | EPOLLET, {0}});
    const struct timeval timeout = {.tv_usec = 5000};
    setsockopt(with.socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(with.socket, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
}

static void open_socket(struct slot *slot)
{
    const enum role role = ONE_OF(LISTENER, STREAM, DATAGRAMS);
    const int family = ONE_OF(AF_INET, AF_INET6), port = role == LISTENER ? ONE_OF(TCP_PORT, TCP_PORT, UNPUBLISHED_PORT) : role == DATAGRAMS ? ONE_OF(0, UDP_PORT) : 0;
    fill(slot, (struct slot){role, socket(family, (role == DATAGRAMS ? SOCK_DGRAM : SOCK_STREAM) | SOME_OF(SOCK_NONBLOCK), 0), family, port});
    setsockopt(slot->socket, SOL_SOCKET, SO_REUSEPORT, &(int){1}, sizeof(int));
    setsockopt(slot->socket, SOL_SOCKET, SO_KEEPALIVE, &(int){below(2)}, sizeof(int));
    struct sockaddr_storage address = address_of(family, "0.0.0.0", "::", port);
    bind(slot->socket, (struct sockaddr *)&address, sizeof address);
    if (role == LISTENER) {
        listen(slot->socket, below(20));
        address = address_of(AF_INET, "127.0.0.1", "", port);
        if (is_control("peer"))
            connect(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), (struct sockaddr *)&address, sizeof address);
    } else if (role == STREAM || one_in(4)) {
        address = address_of(family, "192.0.2.1", "2001:db8::1", 53);
        connect(slot->socket, (struct sockaddr *)&address, sizeof address);
    }
}

static void receive(struct slot *slot)
{
    struct sockaddr_storage peer = {0};
    socklen_t size = sizeof peer;
    if (slot->role == LISTENER) {
        const int connection = checked(accept(slot->socket, (struct sockaddr *)&peer, &size));
        if (connection < 0)
            return;
        check_peer(slot, &peer);
        fill(&slots[below(COUNT(slots))], (struct slot){STREAM, connection, slot->family, slot->port});
        return;
    }
    const size_t length = some_length();
    const ssize_t count = received(recvfrom(slot->socket, guarded(length), length, SOME_OF(MSG_PEEK, MSG_WAITALL, MSG_DONTWAIT), (struct sockaddr *)&peer, &size));
    if (slot->role == DATAGRAMS ? count > 0 : getpeername(slot->socket, (struct sockaddr *)&peer, &(socklen_t){sizeof peer}) == 0)
        check_peer(slot, &peer);
}

static void send_some(const struct slot *slot)
{
    const struct sockaddr_storage peer = address_of(slot->family, "192.0.2.1", "2001:db8::1", 53);
    const size_t length = some_length();
    for (int count = ONE_OF(1, 1, 8); count > 0; count--)
        received(sendto(slot->socket, guarded(length), length, MSG_NOSIGNAL, slot->role == DATAGRAMS ? (struct sockaddr *)&peer : NULL, sizeof peer));
}

void use_network(void)
{
    if (!poller)
        poller = epoll_create1(0);
    struct slot *const slot = &slots[below(COUNT(slots))];
    int value = 0;
    switch (slot->role == CLOSED ? 0 : below(16)) {
    case 0:
        open_socket(slot);
        break;
    case 1:
        one_in(2) ? shutdown(slot->socket, below(3)) : connect(slot->socket, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr));
        break;
    case 2:
        one_in(2) ? poll(&(struct pollfd){slot->socket, POLLIN | POLLOUT, 0}, 1, 2) : epoll_wait(poller, &(struct epoll_event){0}, 1, 2);
        break;
    case 3:
        ioctl(slot->socket, ONE_OF(FIONREAD, TIOCOUTQ), &value);
        setsockopt(slot->socket, IPPROTO_TCP, TCP_KEEPIDLE, &(int){1 + below(9)}, sizeof(int));
        setsockopt(slot->socket, SOL_SOCKET, SO_LINGER, &(struct linger){below(2), 0}, sizeof(struct linger));
        if (getsockopt(slot->socket, SOL_SOCKET, SO_ERROR, &value, &(socklen_t){sizeof value}) == 0 && (errno = value))
            checked(-1);
        break;
    case 4 ... 7:
        send_some(slot);
        break;
    default:
        receive(slot);
    }
}
