#ifndef PARTS_H
#define PARTS_H

#include "../common.h"

enum { MOST_BYTES = 80 << 10 };

/* main.c */
/* Whether a manifest vouches for this, or else a control wants to see it fail. */
bool is_promised(const char *oracle);
/* Calls `use` with memory whose page may be unreadable. */
void try_mapping(void (*use)(char *), char *memory);

/* guarded.c */
size_t some_length(void);
/* This process's one buffer, with canaries around so many bytes. */
char *guarded(size_t length);
/* Checks the result of a call that has filled that buffer, and returns it. */
ssize_t received(ssize_t result);
/* Checks the error number of a call that has failed, and returns the result. */
long checked(long result);

/* Each of these takes one random step, in a process of its own. */
void use_network(void);
void use_streams(void);
void use_image(void);
void use_volume(void);
void keep_secret(void);

#endif
