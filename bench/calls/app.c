/* app VARIANT EXPERIMENT...: what it costs to cross the enclave's boundary. */
#include <sgx_uswitchless.h>

#include "calls_u.h"
#include "harness.h"
#include "meter.h"
#include "rounds.h"

enum { SAMPLES = 7, BLOCK = 16 << 10 };

static sgx_enclave_id_t enclave;
static _Alignas(64) uint8_t block[BLOCK];

void empty_ocall(void) {}

void empty_switchless_ocall(void) {}

static void ecalls(unsigned rounds)
{
    while (rounds--)
        CHECK_OK(empty(enclave));
}

static void switchless_ecalls(unsigned rounds)
{
    while (rounds--)
        CHECK_OK(empty_switchless(enclave));
}

static void copies(unsigned rounds)
{
    while (rounds--) {
        block[0] = rounds;
        CHECK_OK(touch(enclave, block, BLOCK));
        CHECK_EQUAL(block[BLOCK - 1], (uint8_t)(rounds + 1));
    }
}

/* What `copies` would cost with no enclave. */
static void two_memcpys(unsigned rounds)
{
    static _Alignas(64) uint8_t inside[BLOCK];
    void *(*volatile copy)(void *, const void *, size_t) = memcpy;
    while (rounds--) {
        copy(inside, block, BLOCK);
        copy(block, inside, BLOCK);
    }
}

#define LOOP_INSIDE(name, ecall)                                                                   \
    static void name(unsigned rounds)                                                              \
    {                                                                                              \
        CHECK_EQUAL(RESULT_OF(enclave, ecall, rounds), rounds);                                    \
    }
LOOP_INSIDE(ocalls, make_ocalls)
LOOP_INSIDE(switchless_ocalls, make_switchless_ocalls)
LOOP_INSIDE(invalid_opcodes, raise_invalid_opcodes)
LOOP_INSIDE(barrier_faults, write_pages)
LOOP_INSIDE(barrier_cycles, protect_and_write)

static void arm_barrier(void)
{
    CHECK_EQUAL(RESULT_OF(enclave, protect_pages, ROUNDS), ROUNDS);
}

/* Nobody gives up waiting, so no call falls back however the threads are scheduled. */
static void load_with_workers(int are_trusted)
{
    const sgx_uswitchless_config_t config = {0, !are_trusted, are_trusted, UINT64_MAX, UINT64_MAX, {0}};
    const void *features[32] = {[SGX_CREATE_ENCLAVE_EX_SWITCHLESS_BIT_IDX] = &config};
    CHECK_OK(sgx_create_enclave_ex(enclave_path("enclave.signed.so"), 1, NULL, NULL, &enclave, NULL,
                                   SGX_CREATE_ENCLAVE_EX_SWITCHLESS, features));
}

int main(int count, char **arguments)
{
    static const struct experiment table[] = {
        {"ecall", ecalls, ROUNDS, SAMPLES, NULL},
        {"ocall", ocalls, ROUNDS, SAMPLES, NULL},
        {"invalid-opcode", invalid_opcodes, ROUNDS, SAMPLES, NULL},
        {"barrier", barrier_faults, ROUNDS, SAMPLES, arm_barrier},
        {"barrier-cycle", barrier_cycles, ROUNDS, SAMPLES, NULL},
        {"copy", copies, ROUNDS / 4, SAMPLES, NULL},
        {"memcpy", two_memcpys, ROUNDS / 4, SAMPLES, NULL},
        {"switchless-ecall", switchless_ecalls, ROUNDS, SAMPLES, NULL},
        {"switchless-ocall", switchless_ocalls, ROUNDS, SAMPLES, NULL},
    };
    CHECK(count > 2);
    if (strstr(arguments[2], "switchless"))
        load_with_workers(strstr(arguments[2], "ecall") != NULL);
    else
        enclave = load_enclave("enclave.signed.so");
    measure_named(table, sizeof table / sizeof *table, arguments[1], arguments + 2);
    CHECK_OK(sgx_destroy_enclave(enclave));
    return 0;
}
