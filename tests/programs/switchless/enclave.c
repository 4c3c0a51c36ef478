#include <errno.h>

#include "switchless_t.h"

int twice(const int *value)
{
    return 2 * *value;
}

int plain_twice(const int *value)
{
    return twice(value);
}

int64_t sum_from_host(int calls, int switchless)
{
    int64_t sum = 0;

    for (int value = 0; value < calls; sum += value) {
        if ((switchless ? next : plain_next)(&value) != SGX_SUCCESS || errno != value)
            return -1;
    }
    return sum;
}

void crash(void)
{
    abort();
}

int hidden(void)
{
    return 1;
}
