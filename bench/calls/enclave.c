#include <motte_privileged.h>
#include <motte_rights.h>

#include "calls_t.h"
#include "rounds.h"

enum { PAGE = MOTTE_PAGE_SIZE };

static _Alignas(PAGE) char pages[ROUNDS][PAGE];
static volatile unsigned faults;
/* Mode P has page tables of its own. The others ask the monitor. */
static sgx_status_t (*protect)(void *address, size_t size, unsigned rights);

void empty(void) {}

void empty_switchless(void) {}

void touch(uint8_t *bytes, size_t size)
{
    bytes[size - 1] = bytes[0] + 1;
}

unsigned make_ocalls(unsigned rounds)
{
    unsigned done = 0;
    while (done < rounds && empty_ocall() == SGX_SUCCESS)
        done++;
    return done;
}

unsigned make_switchless_ocalls(unsigned rounds)
{
    unsigned done = 0;
    while (done < rounds && empty_switchless_ocall() == SGX_SUCCESS)
        done++;
    return done;
}

static int step_over(sgx_exception_info_t *info)
{
    faults++;
    info->cpu_context.rip += 2;
    return EXCEPTION_CONTINUE_EXECUTION;
}

unsigned raise_invalid_opcodes(unsigned rounds)
{
    void *handler = sgx_register_exception_handler(1, step_over);
    faults = 0;
    while (rounds--)
        __asm__ volatile("ud2");
    sgx_unregister_exception_handler(handler);
    return faults;
}

static int allow_write(sgx_exception_info_t *info)
{
    faults++;
    protect((void *)(info->exinfo.faulting_address & -PAGE), PAGE, MOTTE_READ | MOTTE_WRITE);
    return EXCEPTION_CONTINUE_EXECUTION;
}

static void set_up_barrier(void)
{
    if (protect)
        return;
    if (motte_set_fault_handler(SGX_EXCEPTION_VECTOR_PF, allow_write) == SGX_SUCCESS)
        protect = motte_protect;
    else if (sgx_register_exception_handler(0, allow_write))
        protect = motte_change_rights;
}

unsigned protect_pages(unsigned count)
{
    set_up_barrier();
    return count <= ROUNDS && protect(pages, count * PAGE, MOTTE_READ) == SGX_SUCCESS ? count : 0;
}

unsigned write_pages(unsigned count)
{
    faults = 0;
    for (unsigned page = 0; page < count && count <= ROUNDS; page++)
        *(volatile char *)pages[page] = 1;
    return faults;
}

unsigned protect_and_write(unsigned rounds)
{
    set_up_barrier();
    faults = 0;
    while (rounds--) {
        protect(pages, PAGE, MOTTE_READ);
        *(volatile char *)pages = 1;
    }
    return faults;
}
