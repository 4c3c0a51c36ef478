/* ATTRIBUTES and MISCSELECT, as in the Intel SDM, volume 3D. */
#ifndef _SGX_ATTRIBUTES_H_
#define _SGX_ATTRIBUTES_H_

#include <stdint.h>

/* Bits of sgx_attributes_t.flags */
#define SGX_FLAGS_INITTED (1ULL << 0)
#define SGX_FLAGS_DEBUG (1ULL << 1)
#define SGX_FLAGS_MODE64BIT (1ULL << 2)
#define SGX_FLAGS_PROVISION_KEY (1ULL << 4)
#define SGX_FLAGS_EINITTOKEN_KEY (1ULL << 5)
#define SGX_FLAGS_KSS (1ULL << 7)
#define SGX_FLAGS_AEX_NOTIFY (1ULL << 10)
#define SGX_FLAGS_NON_CHECK_BITS (0xffULL << 48)

/* Bits of sgx_attributes_t.xfrm, which is XCR0 while the enclave runs */
#define SGX_XFRM_LEGACY 0x3ULL
#define SGX_XFRM_AVX 0x6ULL
#define SGX_XFRM_MPX 0x18ULL
#define SGX_XFRM_AVX512 0xe6ULL
#define SGX_XFRM_PKRU 0x200ULL
#define SGX_XFRM_AMX 0x60000ULL
#define SGX_XFRM_RESERVED \
    (~(SGX_XFRM_LEGACY | SGX_XFRM_AVX | SGX_XFRM_AVX512 | SGX_XFRM_PKRU | SGX_XFRM_AMX))

typedef struct _attributes_t {
    uint64_t flags;
    uint64_t xfrm;
} sgx_attributes_t;

typedef uint32_t sgx_misc_select_t;

typedef struct _sgx_misc_attribute_t {
    sgx_attributes_t secs_attr;
    sgx_misc_select_t misc_select;
} sgx_misc_attribute_t;

#endif
