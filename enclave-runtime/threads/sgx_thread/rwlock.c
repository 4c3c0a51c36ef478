/* Readers go first, so that a thread may take the read lock twice. */
#include "wait_queue.h"
#include <errno.h>

int sgx_thread_rwlock_init(sgx_thread_rwlock_t *rwlock, const sgx_thread_rwlockattr_t *unused)
{
    (void)unused;
    if (!IS_TRUSTED(rwlock))
        return EINVAL;
    *rwlock = (sgx_thread_rwlock_t)SGX_THREAD_LOCK_INITIALIZER;
    return 0;
}

int sgx_thread_rwlock_destroy(sgx_thread_rwlock_t *rwlock)
{
    if (!IS_TRUSTED(rwlock))
        return EINVAL;
    sgx_spin_lock(&rwlock->m_lock);
    bool busy = rwlock->m_owner || rwlock->m_reader_count || rwlock->m_reader_queue.m_first ||
                rwlock->m_writer_queue.m_first;
    sgx_spin_unlock(&rwlock->m_lock);
    return busy ? EBUSY : 0;
}

enum access { READ, WRITE };

static int acquire(sgx_thread_rwlock_t *rwlock, enum access access, bool wait)
{
    if (!IS_TRUSTED(rwlock))
        return EINVAL;
    sgx_thread_t self = sgx_thread_self();
    sgx_thread_queue_t *queue = access == READ ? &rwlock->m_reader_queue : &rwlock->m_writer_queue;
    sgx_spin_lock(&rwlock->m_lock);
    while (rwlock->m_owner || (access == WRITE && rwlock->m_reader_count)) {
        if (!wait || rwlock->m_owner == self) {
            sgx_spin_unlock(&rwlock->m_lock);
            return wait ? EDEADLK : EBUSY;
        }
        motte_queue_wait(queue, &rwlock->m_lock);
    }
    if (access == READ)
        rwlock->m_reader_count++;
    else
        rwlock->m_owner = self;
    sgx_spin_unlock(&rwlock->m_lock);
    return 0;
}

static int release(sgx_thread_rwlock_t *rwlock, enum access access)
{
    if (!IS_TRUSTED(rwlock))
        return EINVAL;
    sgx_spin_lock(&rwlock->m_lock);
    bool held = access == READ ? rwlock->m_reader_count > 0 : rwlock->m_owner == sgx_thread_self();
    if (held && access == READ)
        rwlock->m_reader_count--;
    else if (held)
        rwlock->m_owner = SGX_THREAD_T_NULL;

    if (!held || rwlock->m_reader_count)
        sgx_spin_unlock(&rwlock->m_lock);
    else if (rwlock->m_reader_queue.m_first)
        motte_queue_wake(&rwlock->m_reader_queue, &rwlock->m_lock, true);
    else
        motte_queue_wake(&rwlock->m_writer_queue, &rwlock->m_lock, false);
    return held ? 0 : EPERM;
}

int sgx_thread_rwlock_rdlock(sgx_thread_rwlock_t *rwlock)
{
    return acquire(rwlock, READ, true);
}

int sgx_thread_rwlock_tryrdlock(sgx_thread_rwlock_t *rwlock)
{
    return acquire(rwlock, READ, false);
}

int sgx_thread_rwlock_wrlock(sgx_thread_rwlock_t *rwlock)
{
    return acquire(rwlock, WRITE, true);
}

int sgx_thread_rwlock_trywrlock(sgx_thread_rwlock_t *rwlock)
{
    return acquire(rwlock, WRITE, false);
}

int sgx_thread_rwlock_rdunlock(sgx_thread_rwlock_t *rwlock)
{
    return release(rwlock, READ);
}

int sgx_thread_rwlock_wrunlock(sgx_thread_rwlock_t *rwlock)
{
    return release(rwlock, WRITE);
}

int sgx_thread_rwlock_unlock(sgx_thread_rwlock_t *rwlock)
{
    int error = release(rwlock, WRITE);
    return error == EPERM ? release(rwlock, READ) : error;
}
