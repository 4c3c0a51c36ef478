/* app vectors STRIDE   checks every STRIDEth vector on stdin
 * app interface        checks error codes and new keys
 * app keygen BYTES     makes and uses an RSA key of that size
 * app speed ALGORITHM  prints bytes per second on 16 KiB, for aes-128-gcm or sha256 */
#include <string.h>
#include <time.h>

#include "crypto_u.h"
#include "harness.h"

static sgx_enclave_id_t enclave;

#define CHECK_INSIDE(ecall, ...)                                                                   \
    do {                                                                                           \
        int failed_line;                                                                           \
        CHECK_OK(ecall(enclave, &failed_line, ##__VA_ARGS__));                                     \
        CHECK_EQUAL(failed_line, 0);                                                               \
    } while (0)

static void check_vectors(int stride)
{
    static char line[16384];
    int seen = 0, checked = 0, failed = 0;
    while (fgets(line, sizeof line, stdin)) {
        if (line[0] == '#' || seen++ % stride)
            continue;
        int failed_line;
        CHECK_OK(check_vector(enclave, &failed_line, line));
        checked++;
        if (failed_line) {
            fprintf(stderr, "enclave.c:%d: %.40s...\n", failed_line, line);
            failed++;
        }
    }
    printf("%d of %d vectors pass\n", checked - failed, checked);
    CHECK(checked && !failed);
}

/* Processor time, as `openssl speed` counts it. */
static void print_speed(int gcm)
{
    enum { SIZE = 16384, ROUNDS = 1000 };
    double bytes = 0;
    clock_t start = clock(), now;
    for (; (now = clock()) - start < CLOCKS_PER_SEC; bytes += SIZE * ROUNDS)
        CHECK_INSIDE(process, gcm, SIZE, ROUNDS);
    printf("%.0f\n", bytes * CLOCKS_PER_SEC / (now - start));
}

int main(int argc, char **argv)
{
    enclave = load_enclave("enclave.signed.so");
    if (argc == 3 && !strcmp(argv[1], "vectors")) {
        check_vectors(atoi(argv[2]));
    } else if (argc == 3 && !strcmp(argv[1], "keygen")) {
        CHECK_INSIDE(check_new_rsa_key, atoi(argv[2]));
    } else if (argc == 2 && !strcmp(argv[1], "interface")) {
        CHECK_INSIDE(check_interface);
    } else {
        CHECK(argc == 3 && !strcmp(argv[1], "speed"));
        print_speed(!strcmp(argv[2], "aes-128-gcm"));
    }
    CHECK_OK(sgx_destroy_enclave(enclave));
    return 0;
}
