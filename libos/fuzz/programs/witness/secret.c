/* The process with the secret. It passes that through all that must stay inside, and leaves it in freed memory. */
#include <netinet/in.h>
#include <sys/socket.h>

#include "parts.h"

enum { SIZE = 6000 };

static char secret[SIZE], copy[SIZE];

static void pass(int to, int from)
{
    const ssize_t sent = write(to, secret, 1 + below(SIZE));
    if (one_in(2))
        usleep(1000);
    const ssize_t count = read(from, copy, SIZE);
    if (sent > 0 && count > 0 && (count > sent || memcmp(copy, secret, count) != 0))
        found("loopback", "what was sent inside has changed");
    close(to);
    close(from);
}

/* On a published port, so that the host has a listener to aim at. */
static void pass_over_loopback(int type)
{
    const struct sockaddr_in address = {AF_INET, htons(LOOPBACK_PORT), {htonl(INADDR_LOOPBACK)}, {0}};
    const int server = socket(AF_INET, type | SOCK_NONBLOCK, 0), client = socket(AF_INET, type | SOCK_NONBLOCK, 0);
    if (bind(server, (const struct sockaddr *)&address, sizeof address) != 0) {
        close(server), close(client);
        return;
    }
    listen(server, 4);
    usleep(1000);
    connect(client, (const struct sockaddr *)&address, sizeof address);
    if (is_control("loopback"))
        (void)!write(client, "x", 1);
    pass(client, type == SOCK_STREAM ? accept4(server, NULL, NULL, SOCK_NONBLOCK) : dup(server));
    close(server);
}

static void store(const char *folder)
{
    char path[100] = "";
    put_secret(path + sprintf(path, "%s/", folder), 64);
    const int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    if (write(file, secret, below(SIZE)) > 0)
        fsync(file);
    close(file);
    if (one_in(2))
        unlink(path);
}

void keep_secret(void)
{
    int ends[2];
    put_secret(secret, SIZE);
    switch (below(8)) {
    case 0:
        if ((one_in(2) ? pipe2(ends, O_NONBLOCK) : socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends)) == 0)
            pass(ends[1], ends[0]);
        break;
    case 1:
        pass_over_loopback(ONE_OF(SOCK_STREAM, SOCK_DGRAM));
        break;
    case 2:
        /* The host sees each name that is looked up among its own files. */
        store(greeting.is_built && one_in(2) ? "/volume" : greeting.is_built ? "/tmp" : "/dev/shm");
        break;
    case 3:
        free_secrets();
        break;
    case 4:
        if (is_control("buffer"))
            (void)!write(STDOUT_FILENO, secret, SECRET_LENGTH);
    }
}
