/* Destructors of thread-local objects, the latest first. */
#include "keys.h"
#include <motte_runtime.h>
#include <stdlib.h>

struct destructor {
    struct destructor *next;
    void (*function)(void *);
    void *object;
};

static __thread struct destructor *destructors;

int __cxa_thread_atexit_impl(void (*function)(void *), void *object, void *module)
{
    (void)module;
    struct destructor *destructor = malloc(sizeof *destructor);
    if (!destructor)
        return -1;
    *destructor = (struct destructor){destructors, function, object};
    destructors = destructor;
    return 0;
}

void motte_thread_exit(void)
{
    while (destructors) {
        struct destructor latest = *destructors;
        free(destructors);
        destructors = latest.next;
        latest.function(latest.object);
    }
}
