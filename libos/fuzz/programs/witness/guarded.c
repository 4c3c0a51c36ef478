/* The checks that every call gets. */
#include "parts.h"

enum { CANARY = 64, CANARY_BYTE = 0xc5 };

static _Alignas(8) unsigned char memory[CANARY + MOST_BYTES + CANARY];
static size_t guarded_length;

size_t some_length(void)
{
    return below(ONE_OF(4, 100, 5000, MOST_BYTES));
}

char *guarded(size_t length)
{
    guarded_length = length - (length > 0 && is_control("length"));
    memset(memory, CANARY_BYTE, CANARY + length + CANARY);
    return (char *)memory + CANARY;
}

long checked(long result)
{
    if (result < 0 && (errno < 1 || errno > EHWPOISON || errno == EBADF || errno == ENOTSOCK || errno == ENOSYS))
        found("error", "a call has failed with %d", errno);
    return result;
}

ssize_t received(ssize_t result)
{
    if (checked(result) > (ssize_t)guarded_length)
        found("length", "%zd bytes have come for %zu", result, guarded_length);
    for (size_t index = 0; index < CANARY; index++)
        if (memory[index] != CANARY_BYTE || memory[CANARY + guarded_length + index] != CANARY_BYTE)
            found("length", "a call has written beside its buffer");
    if (has_secret(memory + CANARY, guarded_length))
        found("memory", "a call has given the secret");
    return result;
}
