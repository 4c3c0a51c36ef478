#include <sgx_trts_exception.h>

#include "enclave_check.h"
#include "growth_t.h"
#include "rights.h"

static __thread uint64_t escape;

static int refuse(sgx_exception_info_t *info)
{
    CHECK(info->exception_vector == SGX_EXCEPTION_VECTOR_PF && escape);
    info->cpu_context.rip = escape;
    return EXCEPTION_CONTINUE_EXECUTION;
}

void catch_refusals(void)
{
    CHECK(sgx_register_exception_handler(1, refuse));
}

/* `code` counts in EDX if it gets through. RAX holds the way on. */
#define SUCCEEDS(code, page)                                                                       \
    ({                                                                                             \
        int done = 0;                                                                              \
        __asm__ volatile("lea 1f(%%rip), %%rax; mov %%rax, %1;" code "; 1:"                        \
                         : "+&d"(done), "=m"(escape)                                               \
                         : "r"(page)                                                               \
                         : "rax", "memory");                                                       \
        done;                                                                                      \
    })

int can_write(char *page)
{
    return SUCCEEDS("movb $0, 9(%2); inc %0", page);
}

int rights_of(char *page)
{
    const int can_read = SUCCEEDS("cmpb $0, (%2); inc %0", page);
    return can_read | can_write(page) << 1 | SUCCEEDS("jmp *%2", page) << 2;
}
