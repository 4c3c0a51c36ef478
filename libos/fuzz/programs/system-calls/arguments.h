/* Arguments that are mostly valid, and otherwise lie on an edge. All are of the type that a register has. */
#ifndef ARGUMENTS_H
#define ARGUMENTS_H

#include "parts.h"

/* What a call returns, and others take. The kinds before PROCESS are descriptors. */
enum kind { FILES, FOLDER, PIPE, SOCKET, EPOLL, INOTIFY, COUNTER, TERMINAL, QUEUE, PIDFD, PROCESS, TIMER, SEGMENT, SEMAPHORES, MESSAGES, KINDS };

enum { ARENA_SIZE = 8 * PAGE };

/* Holds what the arguments of this thread's call point to. The page after it is not mapped. */
extern __thread char *arena;
extern __thread size_t arena_used;
/* The length of the buffer or address that was made last. */
extern __thread long last_length;

/* Returns `result`. */
long remember(enum kind kind, long result);
long some(enum kind kind);
long descriptor(void);
long process(void);

long edge(void);
long small(void);
long length(void);
long offset(void);
long user(void);
long mode(void);
long signal_number(void);
long clock_id(void);
/* Among the pages that the calls on memory play with. */
long page(void);
long pages(void);

long copy(const void *value, size_t size);
#define COPY(type, ...) copy(&(type){__VA_ARGS__}, sizeof(type))
long optional(long pointer);
long output(void);
long buffer(void);
long vectors(void);
long string(const char *text);
long path(void);
long directory(void);
long time_value(long units_per_second);
long interval(long units_per_second);
long signal_set(void);
long signal_information(void);
long signal_event(void);
long socket_address(void);
long message_header(void);
long futex_word(void);

#endif
