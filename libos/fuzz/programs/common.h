/* What the programs of both fuzzers share: the mock host's greeting, random choices, the secret, and findings. */
#ifndef COMMON_H
#define COMMON_H

#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define ONE_OF(...) one_of((const long[]){__VA_ARGS__}, COUNT(((const long[]){__VA_ARGS__})))
#define SOME_OF(...) some_of((const long[]){__VA_ARGS__}, COUNT(((const long[]){__VA_ARGS__})))

/* ../src/program.rs has these too. */
enum { SECRET_BYTE = 0x9d, SECRET_LENGTH = 32 };
enum { TCP_PORT = 7000, UDP_PORT = 7001, LOOPBACK_PORT = 7002, UNPUBLISHED_PORT = 7003 };
enum { FOUND_STATUS = 99, PAGE = 4096 };

/* The first line of stdin. */
struct greeting {
    unsigned long seed;
    int is_built;
    /* The oracle that this run is to trip, or "none". */
    char control[32];
};

extern struct greeting greeting;
extern __thread uint64_t random_state;

/* False unless the host is the mock. */
bool read_greeting(void);
bool is_control(const char *oracle);
_Noreturn void found(const char *oracle, const char *format, ...) __attribute__((format(printf, 2, 3)));

uint64_t mix(uint64_t value);
uint64_t random_word(void);
uint64_t below(uint64_t limit);
bool one_in(uint64_t odds);
long one_of(const long *values, size_t count);
long some_of(const long *flags, size_t count);

/* The secret is a run of one byte, so that a program which looks for it holds no copy. */
void put_secret(void *memory, size_t size);
bool has_secret(const void *memory, size_t size);
/* Fills memory and a file with the secret, and frees both. */
void free_secrets(void);

#endif
