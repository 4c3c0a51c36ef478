/*
 * Holds an enclave with a secret while a script attacks it. Prints the secret in hexadecimal,
 * then answers each line of its input: "reveal" copies the secret out of the enclave, and any
 * line gets "intact" or "changed". But "keys" gets a sealing key and a report in hexadecimal, and
 * "spin" stays in the enclave for good.
 */
#include "harness.h"
#include "keeper_u.h"

static void print_keys(sgx_enclave_id_t enclave)
{
    sgx_report_t report;
    char key[33];

    CHECK(RESULT_OF(enclave, use_keys, &report, key));
    printf("%s ", key);
    for (size_t at = 0; at < sizeof report; at++)
        printf("%02x", ((const uint8_t *)&report)[at]);
    puts("");
}

int main(void)
{
    static uint8_t revealed[32];
    char hex[65], line[16];
    const sgx_enclave_id_t enclave = load_enclave("enclave.signed.so");

    setvbuf(stdout, NULL, _IOLBF, 0);
    CHECK(RESULT_OF(enclave, invent, hex));
    puts(hex);
    while (fgets(line, sizeof line, stdin)) {
        if (strcmp(line, "reveal\n") == 0)
            CHECK_OK(reveal(enclave, revealed));
        if (strcmp(line, "spin\n") == 0)
            CHECK_OK(spin(enclave));
        if (strcmp(line, "keys\n") == 0)
            print_keys(enclave);
        else
            puts(RESULT_OF(enclave, is_intact, hex) ? "intact" : "changed");
    }
    CHECK_OK(sgx_destroy_enclave(enclave));
    return 0;
}
