/* Local attestation: two enclaves on one machine agree on a key and learn each other's identity.
 * In libsgx_tservice.a.
 *
 *   responder                              initiator
 *   sgx_dh_responder_gen_msg1   -- msg1 -> sgx_dh_initiator_proc_msg1
 *   sgx_dh_responder_proc_msg2  <- msg2 --
 *                               -- msg3 -> sgx_dh_initiator_proc_msg3
 *
 * Each side must check the identity that it is given before it uses the key. Every pointer must
 * be inside the enclave. Any error ends the session. */
#ifndef _SGX_DH_H_
#define _SGX_DH_H_

#include "sgx.h"
#include "sgx_defs.h"
#include "sgx_ecp_types.h"

#define SGX_DH_MAC_SIZE 16
#define SGX_DH_SESSION_DATA_SIZE 200

#pragma pack(push, 1)

typedef struct _sgx_dh_msg1_t {
    sgx_ec256_public_t g_a;
    sgx_target_info_t target;
} sgx_dh_msg1_t;

typedef struct _sgx_dh_msg2_t {
    sgx_ec256_public_t g_b;
    sgx_report_t report;
    uint8_t cmac[SGX_DH_MAC_SIZE];
} sgx_dh_msg2_t;

/* The responder sets the additional properties, or a length of 0, before msg3 is made. The
 * initiator must check that the length fits its buffer before it passes msg3 on. */
typedef struct _sgx_dh_msg3_body_t {
    sgx_report_t report;
    uint32_t additional_prop_length;
    __extension__ uint8_t additional_prop[0];
} sgx_dh_msg3_body_t;

typedef struct _sgx_dh_msg3_t {
    uint8_t cmac[SGX_DH_MAC_SIZE];
    sgx_dh_msg3_body_t msg3_body;
} sgx_dh_msg3_t;

/* The first 260 bytes of the peer's report. */
typedef struct _sgx_dh_session_enclave_identity_t {
    sgx_cpu_svn_t cpu_svn;
    sgx_misc_select_t misc_select;
    uint8_t reserved_1[28];
    sgx_attributes_t attributes;
    sgx_measurement_t mr_enclave;
    uint8_t reserved_2[32];
    sgx_measurement_t mr_signer;
    uint8_t reserved_3[96];
    sgx_prod_id_t isv_prod_id;
    sgx_isv_svn_t isv_svn;
} sgx_dh_session_enclave_identity_t;

typedef struct _sgx_dh_session_t {
    uint8_t sgx_dh_session[SGX_DH_SESSION_DATA_SIZE];
} sgx_dh_session_t;

#pragma pack(pop)

typedef enum _sgx_dh_session_role_t {
    SGX_DH_SESSION_INITIATOR,
    SGX_DH_SESSION_RESPONDER
} sgx_dh_session_role_t;

#ifdef __cplusplus
extern "C" {
#endif

sgx_status_t sgx_dh_init_session(sgx_dh_session_role_t role, sgx_dh_session_t *session);

/* The responder answers both versions of the protocol. */
sgx_status_t sgx_dh_responder_gen_msg1(sgx_dh_msg1_t *msg1, sgx_dh_session_t *session);
sgx_status_t sgx_dh_responder_proc_msg2(const sgx_dh_msg2_t *msg2, sgx_dh_msg3_t *msg3,
                                        sgx_dh_session_t *session, sgx_key_128bit_t *key,
                                        sgx_dh_session_enclave_identity_t *initiator);

sgx_status_t sgx_LAv1_initiator_proc_msg1(const sgx_dh_msg1_t *msg1, sgx_dh_msg2_t *msg2,
                                          sgx_dh_session_t *session);
sgx_status_t sgx_LAv1_initiator_proc_msg3(const sgx_dh_msg3_t *msg3, sgx_dh_session_t *session,
                                          sgx_key_128bit_t *key,
                                          sgx_dh_session_enclave_identity_t *responder);

sgx_status_t sgx_LAv2_initiator_proc_msg1(const sgx_dh_msg1_t *msg1, sgx_dh_msg2_t *msg2,
                                          sgx_dh_session_t *session);
sgx_status_t sgx_LAv2_initiator_proc_msg3(const sgx_dh_msg3_t *msg3, sgx_dh_session_t *session,
                                          sgx_key_128bit_t *key,
                                          sgx_dh_session_enclave_identity_t *responder);

#ifdef __cplusplus
}
#endif

#ifdef SGX_USE_LAv2_INITIATOR
#define sgx_dh_initiator_proc_msg1 sgx_LAv2_initiator_proc_msg1
#define sgx_dh_initiator_proc_msg3 sgx_LAv2_initiator_proc_msg3
#else
#define sgx_dh_initiator_proc_msg1 sgx_LAv1_initiator_proc_msg1
#define sgx_dh_initiator_proc_msg3 sgx_LAv1_initiator_proc_msg3
#endif

#endif
