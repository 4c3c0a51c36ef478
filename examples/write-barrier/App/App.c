/* Usage: app [faults | dirty-bits | none]...  Runs the collector with each of these barriers. */
#include <inttypes.h>

#include "../../enclave_beside.h"
#include "Enclave_u.h"

static enum barrier barrier_named(const char *name)
{
    static const char *const names[] = {
        [BARRIER_FAULTS] = "faults", [BARRIER_DIRTY_BITS] = "dirty-bits", [BARRIER_NONE] = "none"};

    for (enum barrier barrier = 0; barrier <= BARRIER_NONE; barrier++) {
        if (strcmp(name, names[barrier]) == 0)
            return barrier;
    }
    errx(EXIT_FAILURE, "no barrier is called %s; choose faults, dirty-bits or none", name);
}

static void run(sgx_enclave_id_t enclave, const char *name)
{
    struct outcome outcome;
    sgx_status_t status;

    check(run_workload(enclave, &status, barrier_named(name), &outcome), "the ECALL");
    check(status, "the barrier, which needs the monitor and mode p,");
    printf("%s: %" PRIu64 " collections, %" PRIu64 " faults, %" PRIu64 " of %" PRIu64
           " old pages scanned, %" PRIu64 " objects lost\n",
           name, outcome.collections, outcome.faults, outcome.pages_scanned, outcome.pages_in_use,
           outcome.objects_lost);
}

int main(int argc, char **argv)
{
    sgx_enclave_id_t enclave = load_enclave();

    if (argc == 1) {
        run(enclave, "faults");
        run(enclave, "dirty-bits");
    }
    for (int i = 1; i < argc; i++)
        run(enclave, argv[i]);
    return EXIT_SUCCESS;
}
