#include <sgx_trts_exception.h>

#include "restless-memory_t.h"

static __thread struct job *current;

static int try_again(sgx_exception_info_t *info)
{
    if (info->exception_vector != SGX_EXCEPTION_VECTOR_PF)
        return EXCEPTION_CONTINUE_SEARCH;
    __atomic_add_fetch(&current->refusals, 1, __ATOMIC_RELAXED);
    return EXCEPTION_CONTINUE_EXECUTION;
}

void compute(struct job *job, int thread)
{
    current = job;
    void *handler = sgx_register_exception_handler(1, try_again);
    for (; !job->is_over; job->rounds[thread]++)
        for (int page = 0; page < job->page_count; page++) {
            volatile uint64_t *word = &job->pages[page].words[thread];
            *word = advance(*word, page, thread);
        }
    sgx_unregister_exception_handler(handler);
}
