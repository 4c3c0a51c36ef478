#ifndef PARTS_H
#define PARTS_H

#include <stdatomic.h>

#include "../common.h"

enum { HOSTILE_USER = 1000, BYSTANDER_USER = 2000, BYSTANDER_KEY = 100 };

/* In a page that the hostile processes share with the supervisor. */
struct progress {
    atomic_ulong calls;
    /* SEEN, and the number of the call after which the secret was there. No stray write makes that. */
    atomic_ulong secret_seen;
};
#define SEEN 0x5ee55ee55ee50000ul

extern struct progress *progress;

/* bystander.c */
extern pid_t bystander;
void start_bystander(void);
void check_bystander(void);

/* hostile.c */
_Noreturn void be_hostile(void);
/* Makes a call, after spoiling an argument now and then. */
long invoke(long number, long arguments[6]);
void look_at(long address);
void start_thread(void);
/* Returns only in the parent. The child calls `first`, if that is not null, and goes on at random. */
void start_process(void (*first)(void));
void on_signal(int number, siginfo_t *information, void *context);

/* calls.c */
void open_every_kind(void);
/* Concentrates on a few subjects, so that calls meet each other's objects. */
void choose_subjects(void);
void make_random_call(void);

#endif
