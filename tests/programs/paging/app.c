/*
 * Usage: app ENCLAVES KIB ROUNDS [COMMAND]
 *
 * Each enclave's threads go ROUNDS times over KIB each. Then the shell runs COMMAND.
 */
#include <pthread.h>

#include "harness.h"
#include "paging_u.h"
#include "parts.h"

#define MAX_ENCLAVES 8

static sgx_enclave_id_t enclaves[MAX_ENCLAVES];
static uint64_t rounds;

static void *work(void *argument)
{
    const uintptr_t thread = (uintptr_t)argument;
    for (uint64_t round = 0; round < rounds; round++)
        CHECK_EQUAL(RESULT_OF(enclaves[thread / PARTS], sweep, thread % PARTS, round), 0);
    return NULL;
}

int main(int argc, char **argv)
{
    pthread_t threads[MAX_ENCLAVES * PARTS];
    CHECK(argc >= 4);
    const size_t count = atol(argv[1]), words = atol(argv[2]) * 1024 / sizeof(uint64_t);
    CHECK(count <= MAX_ENCLAVES);
    rounds = atol(argv[3]);

    for (size_t index = 0; index < count; index++) {
        enclaves[index] = load_enclave("enclave.signed.so");
        CHECK_EQUAL(RESULT_OF(enclaves[index], take_memory, words), 0);
    }
    for (uintptr_t index = 0; index < count * PARTS; index++)
        CHECK(pthread_create(&threads[index], NULL, work, (void *)index) == 0);
    for (size_t index = 0; index < count * PARTS; index++)
        CHECK(pthread_join(threads[index], NULL) == 0);
    CHECK(argc == 4 || system(argv[4]) == 0);
    for (size_t index = 0; index < count; index++)
        CHECK_OK(sgx_destroy_enclave(enclaves[index]));
    return 0;
}
