/* Queues of sleeping threads. A queue is guarded by the spinlock of its owner. */
#ifndef MOTTE_WAIT_QUEUE_H
#define MOTTE_WAIT_QUEUE_H

#include <sgx_spinlock.h>
#include <sgx_thread.h>
#include <sgx_trts.h>
#include <stdbool.h>

/* Lives on the waiting thread's stack. */
struct waiter {
    struct waiter *next;
    sgx_thread_t thread;
    int state;
};

/* Waiting takes two steps, so that locks can be released between them. */
void motte_queue_join(sgx_thread_queue_t *queue, struct waiter *self);
void motte_queue_sleep(struct waiter *self);

/* Both at once: releases `lock` while asleep. */
void motte_queue_wait(sgx_thread_queue_t *queue, sgx_spinlock_t *lock);

/* Wakes the first waiter, or all, and releases `lock`. Touches neither the lock
 * nor the queue afterwards, since a woken thread may free them. */
void motte_queue_wake(sgx_thread_queue_t *queue, sgx_spinlock_t *lock, bool all);

/* The host could change a lock that lies outside the enclave. */
#define IS_TRUSTED(object) ((object) && sgx_is_within_enclave((object), sizeof *(object)))

#endif
