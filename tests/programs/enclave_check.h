/* Assertions inside an enclave. Its EDL declares the OCALL check_failed. */
#ifndef ENCLAVE_CHECK_H
#define ENCLAVE_CHECK_H

#define CHECK(...) ((__VA_ARGS__) ? (void)0 : (void)check_failed(__FILE__, __LINE__, #__VA_ARGS__))

#define CHECK_THROWS(type, ...)                                               \
    do {                                                                      \
        try {                                                                 \
            __VA_ARGS__;                                                      \
            check_failed(__FILE__, __LINE__, #__VA_ARGS__ " throws " #type);  \
        } catch (const type &) {                                              \
        }                                                                     \
    } while (0)

#endif
