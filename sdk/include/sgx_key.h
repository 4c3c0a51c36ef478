/* KEYREQUEST, the input of EGETKEY. */
#ifndef _SGX_KEY_H_
#define _SGX_KEY_H_

#include <stdint.h>

#include "sgx_attributes.h"

/* Values of key_name */
#define SGX_KEYSELECT_EINITTOKEN 0
#define SGX_KEYSELECT_PROVISION 1
#define SGX_KEYSELECT_PROVISION_SEAL 2
#define SGX_KEYSELECT_REPORT 3
#define SGX_KEYSELECT_SEAL 4

/* Bits of key_policy: the parts of the enclave's identity that the key depends on */
#define SGX_KEYPOLICY_MRENCLAVE 0x01
#define SGX_KEYPOLICY_MRSIGNER 0x02
#define SGX_KEYPOLICY_NOISVPRODID 0x04
#define SGX_KEYPOLICY_CONFIGID 0x08
#define SGX_KEYPOLICY_ISVFAMILYID 0x10
#define SGX_KEYPOLICY_ISVEXTPRODID 0x20

#define SGX_KEYID_SIZE 32
#define SGX_CPUSVN_SIZE 16
#define SGX_CONFIGID_SIZE 64
#define SGX_KEY_REQUEST_RESERVED2_BYTES 434

typedef uint8_t sgx_key_128bit_t[16];
typedef uint8_t sgx_config_id_t[SGX_CONFIGID_SIZE];
typedef uint16_t sgx_isv_svn_t;
typedef uint16_t sgx_config_svn_t;

typedef struct _sgx_cpu_svn_t {
    uint8_t svn[SGX_CPUSVN_SIZE];
} sgx_cpu_svn_t;

typedef struct _sgx_key_id_t {
    uint8_t id[SGX_KEYID_SIZE];
} sgx_key_id_t;

/* 512 bytes. Reserved fields must be zero, and no version may exceed the current one. */
typedef struct _key_request_t {
    uint16_t key_name;
    uint16_t key_policy;
    sgx_isv_svn_t isv_svn;
    uint16_t reserved1;
    sgx_cpu_svn_t cpu_svn;
    sgx_attributes_t attribute_mask;
    sgx_key_id_t key_id;
    sgx_misc_select_t misc_mask;
    sgx_config_svn_t config_svn;
    uint8_t reserved2[SGX_KEY_REQUEST_RESERVED2_BYTES];
} sgx_key_request_t;

#endif
