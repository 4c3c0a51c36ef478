/*
 * Holds an enclave with a secret while a script attacks it. Prints the secret in hexadecimal,
 * then answers each line of its input: "reveal" copies the secret out of the enclave, and any
 * line gets "intact" or "changed".
 */
#include "harness.h"
#include "keeper_u.h"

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
        puts(RESULT_OF(enclave, is_intact, hex) ? "intact" : "changed");
    }
    CHECK_OK(sgx_destroy_enclave(enclave));
    return 0;
}
