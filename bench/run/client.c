#include "client.h"

#include <arpa/inet.h>

#include "harness.h"

#define TEN "0123456789"
#define VALUE TEN TEN TEN TEN TEN TEN TEN TEN TEN TEN
#define TEXT(literal) {literal, sizeof literal - 1}

enum { MOST_CONNECTIONS = 10000 };

struct text {
    const char *bytes;
    size_t length;
};

/* A connection makes its protocol's two requests in turn. A reply is known by its end. */
static const struct exchange {
    struct text request, end_of_reply;
} exchanges[][2] = {
#define ECHO_EXCHANGE {TEXT("ping"), TEXT("ping")}
#define HTTP_EXCHANGE {TEXT("GET /page.txt HTTP/1.1\r\nHost: bench\r\n\r\n"), TEXT("00000000\n")}
    [ECHO] = {ECHO_EXCHANGE, ECHO_EXCHANGE},
    [REDIS] = {{TEXT("*3\r\n$3\r\nSET\r\n$3\r\nkey\r\n$100\r\n" VALUE "\r\n"), TEXT("+OK\r\n")},
               {TEXT("*2\r\n$3\r\nGET\r\n$3\r\nkey\r\n"), TEXT(TEN "\r\n")}},
    [HTTP] = {HTTP_EXCHANGE, HTTP_EXCHANGE},
};

static struct connection {
    int socket;
    unsigned replies;
} connections[MOST_CONNECTIONS];
static unsigned open_count;
static enum protocol protocol;

static void send_request(const struct connection *connection)
{
    const struct text *request = &exchanges[protocol][connection->replies % 2].request;
    CHECK_EQUAL(write(connection->socket, request->bytes, request->length), request->length);
}

static void receive_reply(struct connection *connection)
{
    const struct text *end = &exchanges[protocol][connection->replies++ % 2].end_of_reply;
    char reply[1024];
    size_t length = 0;
    while (length < end->length || memcmp(reply + length - end->length, end->bytes, end->length) != 0) {
        const ssize_t count = read(connection->socket, reply + length, sizeof reply - length);
        CHECK(count > 0);
        length += count;
    }
}

/* Returns 0 if nothing listens. */
static int open_connection(void)
{
    const struct sockaddr_in address = {.sin_family = AF_INET,
                                        .sin_port = htons(atoi(getenv("BENCH_PORT"))),
                                        .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct connection *connection = &connections[open_count];
    CHECK(open_count < MOST_CONNECTIONS);
    *connection = (struct connection){.socket = socket(AF_INET, SOCK_STREAM, 0)};
    CHECK(connection->socket >= 0);
    if (connect(connection->socket, &address, sizeof address) != 0) {
        CHECK(close(connection->socket) == 0);
        return 0;
    }
    open_count++;
    send_request(connection);
    receive_reply(connection);
    return 1;
}

void await_server(enum protocol chosen)
{
    protocol = chosen;
    /* There is no deadline, since an emulator's clock leaps while the server waits for a file. */
    for (; !open_connection(); usleep(200000))
        CHECK(waitpid(-1, NULL, WNOHANG) == 0);
    close_connections();
}

void open_connections(unsigned count)
{
    while (count--)
        CHECK(open_connection());
}

void make_requests(unsigned count)
{
    for (unsigned step = 0; step < count + open_count; step++) {
        struct connection *connection = &connections[step % open_count];
        if (step >= open_count)
            receive_reply(connection);
        if (step < count)
            send_request(connection);
    }
}

void close_connections(void)
{
    for (unsigned index = 0; index < open_count; index++)
        CHECK(shutdown(connections[index].socket, SHUT_WR) == 0);
    while (open_count) {
        const int socket = connections[--open_count].socket;
        CHECK(read(socket, &(char){0}, 1) == 0 && close(socket) == 0);
    }
}
