/* POSIX thread-specific data. It is in libsgx_tstdc.a because the C++ library
 * needs it in enclaves that do not link libsgx_pthread.a. */
#ifndef MOTTE_KEYS_H
#define MOTTE_KEYS_H

int motte_key_create(int *key, void (*destructor)(void *));
int motte_key_delete(int key);
void *motte_key_get(int key);
int motte_key_set(int key, const void *value);

/* Runs `function` on `object` when the calling thread ends. Returns 0 on success. */
int __cxa_thread_atexit_impl(void (*function)(void *), void *object, void *module);

#endif
