#include <stdlib.h>

_Noreturn void __stack_chk_fail(void)
{
    abort();
}
