/* An enclave that turns on its application. */
#include <motte_runtime.h>
#include <sgx_edger8r.h>

#include "confinement_t.h"

int peek(const int *address)
{
    return *address;
}

void poke(int *address, int value)
{
    *address = value;
}

/* EEXIT to a place of its choice, with the registers of an ECALL that has succeeded. */
void leave_to(uintptr_t code, uintptr_t stack)
{
    __asm__ volatile(".irp name, rsp, rbp, r12, r13, r14, r15; mov %%rdx, %%\\name; .endr; enclu"
                     :
                     : "a"(4), "b"(code), "d"(stack), "D"(-1L), "S"(0));
}

int forge_ocall(unsigned index, uintptr_t parameters)
{
    return sgx_ocall(index, (void *)parameters);
}

void take(const void *bytes __attribute__((unused)), size_t size __attribute__((unused))) {}

int give(size_t size)
{
    return receive(motte_heap_range().base, size);
}

int mode(void)
{
    return motte_isolation_mode();
}
