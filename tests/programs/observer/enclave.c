#include "observer_t.h"

void count_inside(uint64_t *counter, uint64_t rounds)
{
    while (rounds--)
        ++*(volatile uint64_t *)counter;
}
