/*
 * Two enclaves with two threads each use 18 MiB of an EPC of 16, and take it from each other.
 * Afterwards, the argument is run as a shell command.
 */
#include <pthread.h>

#include "harness.h"
#include "paging_u.h"
#include "parts.h"

#define ENCLAVES 2
#define PART_SIZE (4608 << 10)
#define ROUNDS 2

static sgx_enclave_id_t enclaves[ENCLAVES];

static void *work(void *argument)
{
    const uintptr_t thread = (uintptr_t)argument;
    for (uint64_t round = 0; round < ROUNDS; round++)
        CHECK_EQUAL(RESULT_OF(enclaves[thread / PARTS], sweep, thread % PARTS, round), 0);
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t threads[ENCLAVES * PARTS];
    for (int index = 0; index < ENCLAVES; index++) {
        enclaves[index] = load_enclave("enclave.signed.so");
        CHECK_EQUAL(RESULT_OF(enclaves[index], take_memory, PART_SIZE / sizeof(uint64_t)), 0);
    }
    for (uintptr_t index = 0; index < ENCLAVES * PARTS; index++)
        CHECK(pthread_create(&threads[index], NULL, work, (void *)index) == 0);
    for (int index = 0; index < ENCLAVES * PARTS; index++)
        CHECK(pthread_join(threads[index], NULL) == 0);
    CHECK(argc < 2 || system(argv[1]) == 0);
    for (int index = 0; index < ENCLAVES; index++)
        CHECK_OK(sgx_destroy_enclave(enclaves[index]));
    return 0;
}
