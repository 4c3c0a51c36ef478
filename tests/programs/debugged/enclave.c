#include <motte_runtime.h>
#include <sgx_trts_exception.h>

#include "debugged_t.h"

static volatile int steps;

static int on_step(sgx_exception_info_t *info)
{
    steps += info->exception_vector == SGX_EXCEPTION_VECTOR_DB && from_handler() == SGX_SUCCESS;
    return EXCEPTION_CONTINUE_EXECUTION;
}

uintptr_t prepare(void)
{
    return (uintptr_t)motte_current_tcs();
}

/* The breakpoint tells the debugger to start stepping. */
int call_out(void)
{
    void *handler = sgx_register_exception_handler(1, on_step);
    steps = 0;
    __asm__ volatile("int3" : : : "memory");
    const sgx_status_t status = from_call();
    sgx_unregister_exception_handler(handler);
    return status == SGX_SUCCESS ? steps : -1;
}

void dive(size_t depth)
{
    volatile char *gap = __builtin_alloca(depth);
    *gap = 1;
}
