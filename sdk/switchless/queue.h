/*
 * The queues through which callers hand switchless calls to workers on the other side.
 *
 * They lie in memory that both sides can write, so neither may trust them. Whatever they hold,
 * the functions here stay within them and read each value once.
 */
#ifndef SWITCHLESS_QUEUE_H
#define SWITCHLESS_QUEUE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "sgx_uswitchless.h"

/* What a slot's status holds when it is not yet the call's own. */
#define CALL_RUNNING UINT32_MAX
#define CALL_DECLINED (UINT32_MAX - 1) /* The caller is to make an ordinary transition. */

#define NO_SLOT (-1)

/* As large as a cache line, so that callers disturb each other little. */
struct slot {
    void *_Atomic ms;
    _Atomic uint32_t function;
    _Atomic uint32_t status;
    char unused[48];
};

struct queue {
    _Atomic uint64_t words;
    _Atomic uint64_t workers;
    _Atomic uint64_t retries_before_fallback;
    _Atomic uint64_t retries_before_sleep;
    _Atomic uint32_t stopping;
    _Atomic uint32_t sleeping_workers;
    _Atomic uint64_t processed;
    _Atomic uint64_t missed;

    /* One bit for each slot. Whoever clears a pending bit, worker or caller, owns that call. */
    _Atomic uint64_t claimed[SL_MAX_TASKS_MAX_QWORDS];
    _Atomic uint64_t pending[SL_MAX_TASKS_MAX_QWORDS];
    struct slot slots[SL_MAX_TASKS_MAX_QWORDS * 64];
};

struct queues {
    struct queue ecalls, ocalls;
};

typedef uint32_t (*queue_runner_t)(void *context, uint32_t function, void *ms);

static inline unsigned queue_words(struct queue *queue)
{
    uint64_t words = queue->words;
    return words < SL_MAX_TASKS_MAX_QWORDS ? (unsigned)words : SL_MAX_TASKS_MAX_QWORDS;
}

static inline uint64_t slot_bit(int slot)
{
    return 1ull << (slot % 64);
}

static inline int queue_claim(struct queue *queue)
{
    for (unsigned word = 0, words = queue_words(queue); word < words; word++) {
        for (uint64_t vacant = ~queue->claimed[word]; vacant; vacant &= vacant - 1) {
            int slot = (int)word * 64 + __builtin_ctzll(vacant);
            if (!(atomic_fetch_or(&queue->claimed[word], slot_bit(slot)) & slot_bit(slot)))
                return slot;
        }
    }
    return NO_SLOT;
}

static inline bool queue_take(struct queue *queue, int slot)
{
    return atomic_fetch_and(&queue->pending[slot / 64], ~slot_bit(slot)) & slot_bit(slot);
}

/*
 * Offers a call to the workers and returns its status, or CALL_DECLINED if none ran it.
 * `wait` passes the time while one does. It returns CALL_RUNNING, or a status to give up with.
 */
static inline uint32_t queue_call(struct queue *queue, uint32_t function, void *ms,
                                  uint32_t (*wait)(void *context, uint64_t round), void *context)
{
    int number = queue_claim(queue);
    uint32_t status = CALL_DECLINED;

    if (number == NO_SLOT)
        return CALL_DECLINED;

    struct slot *slot = &queue->slots[number];
    _Atomic uint64_t *pending = &queue->pending[number / 64];
    atomic_store_explicit(&slot->ms, ms, memory_order_relaxed);
    atomic_store_explicit(&slot->function, function, memory_order_relaxed);
    atomic_store_explicit(&slot->status, CALL_RUNNING, memory_order_relaxed);
    *pending |= slot_bit(number);

    uint64_t retries = queue->retries_before_fallback;
    while (retries-- && (*pending & slot_bit(number)) && !queue->stopping)
        __builtin_ia32_pause();
    if (!queue_take(queue, number)) {
        for (uint64_t round = 0; (status = slot->status) == CALL_RUNNING; round++) {
            if ((status = wait(context, round)) != CALL_RUNNING)
                break;
        }
    }
    queue->claimed[number / 64] &= ~slot_bit(number);
    return status;
}

/* Runs the calls that are waiting now, and returns whether there were any. */
static inline bool queue_run_pending(struct queue *queue, queue_runner_t run, void *context)
{
    bool found = false;

    for (unsigned word = 0, words = queue_words(queue); word < words; word++) {
        for (uint64_t waiting = queue->pending[word]; waiting; waiting &= waiting - 1) {
            int number = (int)word * 64 + __builtin_ctzll(waiting);
            struct slot *slot = &queue->slots[number];

            if (!queue_take(queue, number))
                continue;
            uint32_t status = run(context, slot->function, slot->ms);
            if (status != CALL_DECLINED)
                queue->processed++;
            atomic_store_explicit(&slot->status, status, memory_order_release);
            found = true;
        }
    }
    return found;
}

/* A worker's loop. It ends when the queue stops or has been idle for long enough. */
static inline void queue_serve(struct queue *queue, queue_runner_t run, void *context)
{
    for (uint64_t idle = 0; idle < queue->retries_before_sleep && !queue->stopping;) {
        if (queue_run_pending(queue, run, context)) {
            idle = 0;
        } else {
            idle++;
            __builtin_ia32_pause();
        }
    }
}

#endif
