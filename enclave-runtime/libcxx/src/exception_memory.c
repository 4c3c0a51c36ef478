/* Memory for exceptions, with a reserve so that bad_alloc can be thrown from a
 * full heap. libstdc++'s own reserve would take 71 KiB of every enclave's heap. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* sizeof(__cxa_refcounted_exception). A dependent exception is smaller. */
enum { HEADER = 128 };
enum { SLOTS = 32, SLOT_SIZE = 256 };

static _Alignas(16) char reserve[SLOTS][SLOT_SIZE];
static bool taken[SLOTS];

_Noreturn void terminate(void) __asm__("_ZSt9terminatev");

static char *allocate(size_t size)
{
    char *block = malloc(size);
    for (int slot = 0; !block && size <= SLOT_SIZE && slot < SLOTS; slot++)
        if (!__atomic_test_and_set(&taken[slot], __ATOMIC_ACQUIRE))
            block = reserve[slot];
    if (!block)
        terminate();
    return memset(block, 0, HEADER);
}

static void release(void *block)
{
    size_t slot = ((unsigned long)block - (unsigned long)reserve) / SLOT_SIZE;
    if (slot < SLOTS)
        __atomic_clear(&taken[slot], __ATOMIC_RELEASE);
    else
        free(block);
}

void *__cxa_allocate_exception(size_t size)
{
    return allocate(HEADER + size) + HEADER;
}

void __cxa_free_exception(void *object)
{
    release((char *)object - HEADER);
}

void *__cxa_allocate_dependent_exception(void)
{
    return allocate(HEADER);
}

void __cxa_free_dependent_exception(void *header)
{
    release(header);
}
