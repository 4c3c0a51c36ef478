/* Mutex operations without argument checks, for the C++ library: to it, all
 * zeros are an unlocked mutex. */
#ifndef MOTTE_MUTEX_H
#define MOTTE_MUTEX_H

#include <sgx_thread.h>

int motte_mutex_lock(sgx_thread_mutex_t *mutex);
int motte_mutex_trylock(sgx_thread_mutex_t *mutex);
int motte_mutex_unlock(sgx_thread_mutex_t *mutex);

#endif
