/* For the applications of test programs. A check that fails ends the process with status 1. */
#ifndef HARNESS_H
#define HARNESS_H

#include <sgx_urts.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition)                                                                           \
    ((condition) ? (void)0                                                                         \
                 : (fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition), exit(1)))

#define CHECK_EQUAL(actual, expected)                                                              \
    check_equal((unsigned long)(actual), (unsigned long)(expected), #actual, __FILE__, __LINE__)
#define CHECK_OK(call) CHECK_EQUAL(call, SGX_SUCCESS)

static inline void check_equal(unsigned long actual, unsigned long expected, const char *what,
                               const char *file, int line)
{
    if (actual != expected) {
        fprintf(stderr, "%s:%d: %s is %#lx, not %#lx\n", file, line, what, actual, expected);
        exit(1);
    }
}

/* The path of a file beside the application. It is valid until this thread's next call. */
static inline const char *beside_app(const char *name)
{
    static __thread char path[4096];
    const ssize_t length = readlink("/proc/self/exe", path, sizeof path / 2);
    CHECK(length > 0 && strlen(name) < sizeof path / 2);
    path[length] = '\0';
    strcpy(strrchr(path, '/') + 1, name);
    return path;
}

/* The path of "X.signed.so", or with MOTTE_MODE=p that of its twin, which pins that mode. */
static inline const char *enclave_path(const char *name)
{
    const char *mode = getenv("MOTTE_MODE");
    const char *suffix = strstr(name, ".signed.so");
    char twin[256];
    if (!mode || strcmp(mode, "p") != 0 || !suffix)
        return beside_app(name);
    snprintf(twin, sizeof twin, "%.*s.p%s", (int)(suffix - name), name, suffix);
    return beside_app(twin);
}

/* Loads "X.signed.so" as a debug enclave. */
static inline sgx_enclave_id_t load_enclave(const char *name)
{
    sgx_enclave_id_t enclave = 0;
    CHECK_OK(sgx_create_enclave(enclave_path(name), 1, NULL, NULL, &enclave, NULL));
    return enclave;
}

#endif
