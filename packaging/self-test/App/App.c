/*
 * The application behind `motte self-test`.
 *
 * app ENCLAVE calls | interrupts | exceptions | secrecy
 * app ENCLAVE seal FILE SECRET | unseal FILE | quote FILE DATA
 */
#define _GNU_SOURCE
#include <sched.h>
#include <sgx_dcap_ql_wrapper.h>
#include <sgx_urts.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>

#include "../churn.h"
#include "Enclave_u.h"

enum { SECRET_SIZE = 64, SEALED_SIZE = 624, REPEATS = 200, LEAST_TICKS = 20 };

#define REQUIRE(condition) require(condition, #condition)
#define SUCCEED(call) succeed(call, #call)

static sgx_enclave_id_t enclave;
static volatile sig_atomic_t ticks;

static void require(int holds, const char *text)
{
    if (!holds) {
        fprintf(stderr, "not so: %s\n", text);
        exit(EXIT_FAILURE);
    }
}

static void succeed(unsigned status, const char *text)
{
    if (status) {
        fprintf(stderr, "%s gave %#x\n", text, status);
        exit(EXIT_FAILURE);
    }
}

static unsigned long long least_cycles(sgx_status_t (*call)(sgx_enclave_id_t, uint64_t *, uint64_t))
{
    unsigned long long least = -1;

    for (uint64_t number = 0, sum; number < REPEATS; number++) {
        const unsigned long long start = __builtin_ia32_rdtsc();
        SUCCEED(call(enclave, &sum, number));
        const unsigned long long cycles = __builtin_ia32_rdtsc() - start;
        REQUIRE(sum == number + 1);
        least = cycles < least ? cycles : least;
    }
    return least;
}

uint64_t increment(uint64_t number)
{
    return number + 1;
}

static void calls(void)
{
    const unsigned long long alone = least_cycles(add_one);
    printf("ECALL %llu cycles, with an OCALL %llu\n", alone, least_cycles(add_one_outside));
}

static void set_timer(long microseconds)
{
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = microseconds}, NULL);
}

static void tick(int number)
{
    (void)number;
    if (++ticks < LEAST_TICKS)
        set_timer(1000);
}

/* On each CPU in turn, computes inside while signals arrive, and then again outside. */
static void interrupts(void)
{
    const uint64_t rounds = 1 << 18;
    cpu_set_t allowed, one;

    REQUIRE(signal(SIGALRM, tick) != SIG_ERR && !sched_getaffinity(0, sizeof allowed, &allowed));
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed))
            continue;
        CPU_ZERO(&one);
        CPU_SET(cpu, &one);
        REQUIRE(!sched_setaffinity(0, sizeof one, &one));
        uint64_t inside = 1, outside = 1, batches = 0;
        ticks = 0;
        for (set_timer(1000); ticks < LEAST_TICKS; batches++)
            SUCCEED(churn_inside(enclave, &inside, inside, rounds));
        while (batches--)
            outside = churn(outside, rounds);
        REQUIRE(inside == outside);
    }
    printf("on %d CPUs\n", CPU_COUNT(&allowed));
}

static void exceptions(void)
{
    unsigned handled;

    SUCCEED(raise_exceptions(enclave, &handled, REPEATS));
    REQUIRE(handled == REPEATS);
}

static int can_read_and_spoil(volatile uint64_t *place, uint64_t word)
{
    const int was_read = *place == word;

    *place = 0;
    return was_read;
}

static void secrecy(void)
{
    const uint64_t word = 0x6d6f747465212121;
    uint64_t unprotected = word, address, afterwards;

    REQUIRE(can_read_and_spoil(&unprotected, word) && unprotected != word);
    SUCCEED(keep(enclave, &address, word));
    REQUIRE(!can_read_and_spoil((uint64_t *)address, word));
    SUCCEED(kept(enclave, &afterwards));
    REQUIRE(afterwards == word);
}

static void save(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "wb");
    REQUIRE(file && fwrite(bytes, 1, size, file) == size && !fclose(file));
}

static void seal_to(const char *path, const char *text)
{
    char secret[SECRET_SIZE] = "";
    uint8_t sealed[SEALED_SIZE];
    sgx_status_t sealing;

    REQUIRE(snprintf(secret, sizeof secret, "%s", text) < SECRET_SIZE);
    SUCCEED(seal(enclave, &sealing, secret, sealed));
    SUCCEED(sealing);
    save(path, sealed, sizeof sealed);
}

static void unseal_from(const char *path)
{
    char secret[SECRET_SIZE + 1] = "";
    uint8_t sealed[SEALED_SIZE];
    sgx_status_t unsealing;
    FILE *file = fopen(path, "rb");

    REQUIRE(file && fread(sealed, 1, sizeof sealed, file) == sizeof sealed && !fclose(file));
    SUCCEED(unseal(enclave, &unsealing, sealed, secret));
    SUCCEED(unsealing);
    puts(secret);
}

static void quote_to(const char *path, const char *text)
{
    sgx_report_data_t data = {0};
    sgx_target_info_t target;
    sgx_report_t report;
    sgx_status_t reporting;
    uint32_t size;

    memcpy(&data, text, strnlen(text, sizeof data));
    SUCCEED(sgx_qe_get_target_info(&target));
    SUCCEED(create_report(enclave, &reporting, &target, &data, &report));
    SUCCEED(reporting);
    SUCCEED(sgx_qe_get_quote_size(&size));
    uint8_t *quote = malloc(size);
    SUCCEED(sgx_qe_get_quote(&report, size, quote));
    save(path, quote, size);
    free(quote);
}

int main(int argc, char **argv)
{
    REQUIRE(argc >= 3);
    const char *command = argv[2];

    SUCCEED(sgx_create_enclave(argv[1], 0, NULL, NULL, &enclave, NULL));
    if (!strcmp(command, "calls"))
        calls();
    else if (!strcmp(command, "interrupts"))
        interrupts();
    else if (!strcmp(command, "exceptions"))
        exceptions();
    else if (!strcmp(command, "secrecy"))
        secrecy();
    else if (argc == 5 && !strcmp(command, "seal"))
        seal_to(argv[3], argv[4]);
    else if (argc == 4 && !strcmp(command, "unseal"))
        unseal_from(argv[3]);
    else if (argc == 5 && !strcmp(command, "quote"))
        quote_to(argv[3], argv[4]);
    else
        require(0, "the command is known");
    SUCCEED(sgx_destroy_enclave(enclave));
    return EXIT_SUCCESS;
}
