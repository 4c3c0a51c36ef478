/* The client of the servers on BENCH_PORT of the loopback. It checks every reply. */
#ifndef CLIENT_H
#define CLIENT_H

enum protocol { ECHO, REDIS, HTTP };

/* Waits until the server answers, which is a child of this process. */
void await_server(enum protocol);

/* Opens so many connections, with one request on each. */
void open_connections(unsigned count);

/* Each connection has one request under way at a time. */
void make_requests(unsigned count);

/* Returns once the server has closed them too. */
void close_connections(void);

#endif
