/* app VARIANT [WORKLOAD]: runs it, or each, in an enclave, or in the process if VARIANT is "native". */
#include "harness.h"
#include "meter.h"
#include "workloads.h"
#include "workloads_u.h"

static const struct {
    const char *name;
    unsigned rounds;
} sizes[WORKLOADS] = {
    {"ycsb-a", 4000}, {"heap-sort", 3}, {"sieve", 2}, {"matrix-product", 2}, {"edit-distance", 2},
};

static sgx_enclave_id_t enclave;
static unsigned workload;
static uint64_t checksum;

static void run(unsigned rounds)
{
    if (enclave)
        CHECK_OK(run_inside(enclave, &checksum, workload, rounds));
    else
        checksum = workloads[workload](rounds);
}

int main(int count, char **arguments)
{
    CHECK(count == 2 || count == 3);
    if (strcmp(arguments[1], "native") != 0)
        enclave = load_enclave("enclave.signed.so");
    for (workload = 0; workload < WORKLOADS; workload++) {
        const unsigned rounds = sizes[workload].rounds;
        if (count == 3 && strcmp(arguments[2], sizes[workload].name) != 0)
            continue;
        if (enclave) {
            run(rounds);
            CHECK_EQUAL(checksum, workloads[workload](rounds));
        }
        measure(&(struct experiment){sizes[workload].name, run, rounds, 3, NULL}, arguments[1]);
    }
    return 0;
}
