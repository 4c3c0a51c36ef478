#include <sgx_trts.h>
#include <sgx_utils.h>
#include <stdio.h>
#include <string.h>

#include "keeper_t.h"

enum { SECRET_SIZE = 32, PAGE = 4096, COPIES = 8 };

/* Each copy starts a page, which is where the probe overwrites. */
static _Alignas(PAGE) uint8_t pages[COPIES][PAGE];

static void to_hex(const uint8_t *secret, int size, char *hex)
{
    for (int at = 0; at < size; at++)
        snprintf(hex + 2 * at, 3, "%02x", secret[at]);
}

int invent(char hex[65])
{
    if (sgx_read_rand(pages[0], SECRET_SIZE) != SGX_SUCCESS)
        return 0;
    for (int copy = 1; copy < COPIES; copy++)
        memcpy(pages[copy], pages[0], SECRET_SIZE);
    to_hex(pages[0], SECRET_SIZE, hex);
    return 1;
}

int is_intact(const char hex[65])
{
    char now[2 * SECRET_SIZE + 1];
    for (int copy = 0; copy < COPIES; copy++) {
        to_hex(pages[copy], SECRET_SIZE, now);
        if (memcmp(now, hex, sizeof now) != 0)
            return 0;
    }
    return 1;
}

void reveal(uint8_t secret[32])
{
    memcpy(secret, pages[0], SECRET_SIZE);
}

int use_keys(sgx_report_t *report, char key_hex[33])
{
    static const sgx_target_info_t nobody;
    static const sgx_key_request_t request = {.key_name = SGX_KEYSELECT_SEAL};
    static sgx_key_128bit_t key;
    if (sgx_create_report(&nobody, NULL, report) != SGX_SUCCESS || sgx_get_key(&request, &key) != SGX_SUCCESS)
        return 0;
    to_hex(key, sizeof key, key_hex);
    return 1;
}

void spin(void)
{
    for (;;)
        __asm__ volatile("");
}
