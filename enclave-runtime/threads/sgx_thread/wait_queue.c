#include "wait_queue.h"
#include <motte_runtime.h>

/* Weak, so that an enclave that does not import sgx_tstdc.edl still links. */
#define OPTIONAL __attribute__((weak, visibility("hidden")))
sgx_status_t sgx_thread_wait_untrusted_event_ocall(int *, const void *) OPTIONAL;
sgx_status_t sgx_thread_set_untrusted_event_ocall(int *, const void *) OPTIONAL;

enum { SPINNING, SLEEPING, WOKEN };

/* Costs about as much as the two OCALLs that it may save. */
enum { SPINS_BEFORE_SLEEP = 128 };

sgx_thread_t sgx_thread_self(void)
{
    return (sgx_thread_t)motte_current_tcs();
}

int sgx_thread_equal(sgx_thread_t a, sgx_thread_t b)
{
    return a == b;
}

void motte_queue_join(sgx_thread_queue_t *queue, struct waiter *self)
{
    *self = (struct waiter){NULL, sgx_thread_self(), SPINNING};
    if (queue->m_first)
        ((struct waiter *)queue->m_last)->next = self;
    else
        queue->m_first = (sgx_thread_t)self;
    queue->m_last = (sgx_thread_t)self;
}

/* The host may return early, late or never; only `state` ends the wait. */
void motte_queue_sleep(struct waiter *self)
{
    bool can_sleep = sgx_thread_wait_untrusted_event_ocall && sgx_thread_set_untrusted_event_ocall;
    for (unsigned spins = 0; __atomic_load_n(&self->state, __ATOMIC_ACQUIRE) != WOKEN; spins++) {
        int ignored;
        if (spins < SPINS_BEFORE_SLEEP || !can_sleep)
            __builtin_ia32_pause();
        else if (__sync_val_compare_and_swap(&self->state, SPINNING, SLEEPING) != WOKEN)
            sgx_thread_wait_untrusted_event_ocall(&ignored, (const void *)self->thread);
    }
}

void motte_queue_wait(sgx_thread_queue_t *queue, sgx_spinlock_t *lock)
{
    struct waiter self;
    motte_queue_join(queue, &self);
    sgx_spin_unlock(lock);
    motte_queue_sleep(&self);
    sgx_spin_lock(lock);
}

void motte_queue_wake(sgx_thread_queue_t *queue, sgx_spinlock_t *lock, bool all)
{
    struct waiter *waiter = (struct waiter *)queue->m_first;
    queue->m_first = waiter && !all ? (sgx_thread_t)waiter->next : 0;
    sgx_spin_unlock(lock);
    while (waiter) {
        /* The waiter's stack frame may be gone as soon as it is marked. */
        struct waiter *next = all ? waiter->next : NULL;
        sgx_thread_t thread = waiter->thread;
        int ignored;
        if (__atomic_exchange_n(&waiter->state, WOKEN, __ATOMIC_ACQ_REL) == SLEEPING)
            sgx_thread_set_untrusted_event_ocall(&ignored, (const void *)thread);
        waiter = next;
    }
}
