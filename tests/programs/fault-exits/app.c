/* app [COUNT]: the enclave raises and handles that many #UD, with SGX's own interface. */
#include "fault-exits_u.h"
#include "harness.h"

int main(int argc, char **argv)
{
    int count = argc > 1 ? atoi(argv[1]) : 3, handled;

    CHECK_OK(raise_invalid_opcodes(load_enclave("enclave.signed.so"), &handled, count));
    CHECK_EQUAL(handled, count);
    return 0;
}
