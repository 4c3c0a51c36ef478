#include <sgx_trts_exception.h>

#include "process_t.h"

static int count;

__attribute__((destructor)) static void destruct(void)
{
    count = -100;
    destructing();
}

int next_count(void)
{
    return ++count;
}

static int skip(sgx_exception_info_t *info)
{
    info->cpu_context.rip += 2;
    return EXCEPTION_CONTINUE_EXECUTION;
}

int survive_exception(void)
{
    void *handler = sgx_register_exception_handler(1, skip);
    __asm__ volatile("ud2" : : : "memory");
    return sgx_unregister_exception_handler(handler);
}

/* Raises the first flag, and waits for the second. */
void wait_for_signal(int *flags)
{
    __atomic_store_n(&flags[0], 1, __ATOMIC_SEQ_CST);
    while (!__atomic_load_n(&flags[1], __ATOMIC_SEQ_CST))
        __builtin_ia32_pause();
}

void fork_outside(void)
{
    fork_here();
}
