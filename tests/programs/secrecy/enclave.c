#include "secrecy_t.h"

uint64_t work_inside(struct control *control)
{
    return work(control);
}

void leave_traces(void)
{
    scatter();
    look_around();
    scatter();
}
