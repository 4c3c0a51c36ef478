#include "workloads.h"
#include "workloads_t.h"

uint64_t run_inside(unsigned workload, unsigned rounds)
{
    return workload < WORKLOADS ? workloads[workload](rounds) : 0;
}
