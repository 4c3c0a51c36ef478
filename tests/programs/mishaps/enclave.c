#include "mishaps_t.h"

int next_count(void)
{
    static int count;
    return ++count;
}

void crash(void)
{
    __asm__ volatile("xor %esp, %esp; push %rax");
}

void loop(int *has_started)
{
    __atomic_fetch_add(has_started, 1, __ATOMIC_SEQ_CST);
    for (;;)
        ;
}
