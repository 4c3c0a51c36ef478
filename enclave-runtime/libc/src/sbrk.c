#include <errno.h>
#include <motte_runtime.h>
#include <sgx_spinlock.h>
#include <unistd.h>

static size_t used;
static sgx_spinlock_t lock;

void *sbrk(intptr_t change)
{
    void *previous = (void *)-1;
    sgx_spin_lock(&lock);
    /* Shrinking below the start wraps around to a huge size. */
    size_t wanted = used + (size_t)change;
    if (wanted <= motte_heap_range().size) {
        previous = (char *)motte_heap_range().base + used;
        used = wanted;
        if (used > g_peak_heap_used)
            g_peak_heap_used = used;
    } else {
        errno = ENOMEM;
    }
    sgx_spin_unlock(&lock);
    return previous;
}
