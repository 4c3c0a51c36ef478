/* ECALLs, OCALLs, nesting, several enclaves, and the errors of each. */
#include <sgx_edger8r.h>

#include "calls_u.h"
#include "events.h"
#include "harness.h"

static sgx_enclave_id_t enclave, neighbour;
static int events[3];

void note(int event)
{
    events[event]++;
}

void invert(uint8_t *bytes, size_t size)
{
    while (size--)
        bytes[size] = ~bytes[size];
}

int call_back(int depth, const char *label)
{
    int sum = 0;
    CHECK_OK(descend(enclave, &sum, depth));
    /* The nested calls must have left this OCALL's parameters alone. */
    CHECK(strcmp(label, depth % 2 ? "odd" : "even") == 0);
    return sum;
}

int with_permission(void)
{
    int doubled = 0;
    CHECK_EQUAL(empty(enclave), SGX_ERROR_ECALL_NOT_ALLOWED);
    CHECK_OK(private_double(enclave, &doubled, 21));
    return doubled;
}

int without_permission(void)
{
    int doubled = 0;
    return private_double(enclave, &doubled, 21);
}

void change_float_controls(void)
{
    CHECK_EQUAL(__builtin_ia32_stmxcsr(), 0x7f80);
    __builtin_ia32_ldmxcsr(0x5f80);
}

void pass_on(int hops)
{
    CHECK_OK(relay(hops % 2 ? enclave : neighbour, hops));
}

static void check_parameters(void)
{
    CHECK_OK(empty(enclave));
    CHECK_EQUAL(RESULT_OF(enclave, add, 40, 2), 42);
    static uint8_t bytes[20000] = {1, 2};
    CHECK_OK(reverse(enclave, bytes, sizeof bytes));
    CHECK(bytes[0] == 0 && bytes[sizeof bytes - 1] == 1 && bytes[sizeof bytes - 2] == 2);
    CHECK_EQUAL(RESULT_OF(enclave, echo_outside, 1), 0);
    /* More than a thread's share of the marshalling buffer. */
    CHECK_EQUAL(RESULT_OF(enclave, echo_outside, 100000), 0);
}

static void check_nesting(void)
{
    int unused;
    CHECK_EQUAL(RESULT_OF(enclave, descend, 20), 210);
    CHECK_EQUAL(private_double(enclave, &unused, 1), SGX_ERROR_ECALL_NOT_ALLOWED);
    CHECK_EQUAL(RESULT_OF(enclave, try_nested, 1), 42);
    CHECK_EQUAL(RESULT_OF(enclave, try_nested, 0), SGX_ERROR_ECALL_NOT_ALLOWED);
}

static void check_float_controls(void)
{
    const uint16_t single_precision = 0x007f, usual = 0x037f;
    __asm__ volatile("fldcw %0" : : "m"(single_precision));
    __builtin_ia32_ldmxcsr(0x7f80);
    CHECK_EQUAL(RESULT_OF(enclave, float_controls), 0x037f1f80);
    CHECK_EQUAL(__builtin_ia32_stmxcsr(), 0x5f80);
    __builtin_ia32_ldmxcsr(0x1f80);
    __asm__ volatile("fldcw %0" : : "m"(usual));
}

/* Each enclave has one TCS, so a call that comes back to one must nest in its first. */
static void check_two_enclaves(void)
{
    int count = 0;
    neighbour = load_enclave("enclave.signed.so");
    CHECK_OK(relay(enclave, 5));
    CHECK_OK(next_count(neighbour, &count));
    CHECK_OK(next_count(neighbour, &count));
    CHECK_EQUAL(count, 5);
    CHECK_EQUAL(RESULT_OF(enclave, next_count), 4);
    CHECK_OK(sgx_destroy_enclave(neighbour));
}

static void check_errors(void)
{
    sgx_enclave_id_t other;
    CHECK_EQUAL(sgx_ecall(enclave, 1000, NULL, NULL), SGX_ERROR_INVALID_FUNCTION);
    for (int index = -1; index > -40; index--)
        CHECK_EQUAL(sgx_ecall(enclave, index, NULL, NULL), SGX_ERROR_INVALID_FUNCTION);
    CHECK_EQUAL(empty(0), SGX_ERROR_INVALID_ENCLAVE_ID);
    CHECK_EQUAL(empty(neighbour), SGX_ERROR_INVALID_ENCLAVE_ID);
    CHECK_EQUAL(sgx_destroy_enclave(neighbour), SGX_ERROR_INVALID_ENCLAVE_ID);
    CHECK_EQUAL(sgx_create_enclave(NULL, 1, NULL, NULL, &other, NULL), SGX_ERROR_INVALID_PARAMETER);
}

int main(void)
{
    enclave = load_enclave("enclave.signed.so");
    check_parameters();
    CHECK(RESULT_OF(enclave, constructed) == 1 && events[CONSTRUCTED] == 1);
    CHECK_EQUAL(RESULT_OF(enclave, check_services), 0);
    check_nesting();
    check_float_controls();
    check_two_enclaves();
    check_errors();
    CHECK_EQUAL(events[DESTRUCTED], 1);
    CHECK_OK(sgx_destroy_enclave(enclave));
    CHECK_EQUAL(events[DESTRUCTED], 2);
    return 0;
}
