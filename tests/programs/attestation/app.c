/*
 * app quote FILE DATA     writes a quote whose report data is the text DATA
 * app debug-quote FILE DATA
 * app aesm-quote FILE DATA   the same from the AESM socket, as a user without rights
 * app quotes FOLDER       for each line DATA of the input, writes FOLDER/DATA.quote and prints DATA
 * app seal FILE SECRET
 * app unseal FILE         prints the secret
 * app check POLICY        tries Intel's three interfaces, as a user without rights
 */
#include <sgx_dcap_ql_wrapper.h>
#include <sgx_dcap_quoteverify.h>
#include <sgx_quote_3.h>
#include <sgx_uae_quote_ex.h>

#include "aesm.h"
#include "attestation_u.h"
#include "harness.h"

enum { NOBODY = 65534, SEALED_SIZE = 592 };

static sgx_enclave_id_t enclave;
static uint8_t *quote;
static uint32_t quote_size;

static void save(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "wb");
    CHECK(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

static sgx_report_t report_for(const sgx_target_info_t *target, const char *text)
{
    sgx_report_data_t data = {0};
    sgx_report_t report;
    memcpy(&data, text, strnlen(text, sizeof data));
    CHECK_OK(RESULT_OF(enclave, create_report, target, &data, &report));
    return report;
}

static sgx_report_t make_quote(const char *text)
{
    sgx_target_info_t target;
    CHECK_OK(sgx_qe_set_enclave_load_policy(SGX_QL_PERSISTENT));
    CHECK_OK(sgx_qe_get_target_info(&target));
    const sgx_report_t report = report_for(&target, text);
    CHECK_OK(sgx_qe_get_quote_size(&quote_size));
    CHECK((quote = malloc(quote_size)));
    CHECK_OK(sgx_qe_get_quote(&report, quote_size, quote));
    CHECK_OK(sgx_qe_cleanup_by_policy());
    return report;
}

static void check_layout(const sgx_report_t *report)
{
    const sgx_quote3_t *parsed = (void *)quote;
    const sgx_ql_ecdsa_sig_data_t *signature = (void *)parsed->signature_data;
    const sgx_ql_auth_data_t *authentication = (void *)signature->auth_certification_data;
    const sgx_ql_certification_data_t *evidence =
        (void *)(authentication->auth_data + authentication->size);
    CHECK(parsed->header.version == 3 && parsed->header.att_key_type == SGX_QL_ALG_ECDSA_P256);
    CHECK(!memcmp(&parsed->report_body, &report->body, sizeof report->body));
    CHECK(evidence->certification_data + evidence->size == quote + quote_size);
}

static void check_forgeries(sgx_report_t report)
{
    for (size_t i = 0; i < sizeof report; i += 7) {
        ((uint8_t *)&report)[i] ^= 1;
        CHECK_EQUAL(sgx_qe_get_quote(&report, quote_size, quote), SGX_QL_INVALID_REPORT);
        ((uint8_t *)&report)[i] ^= 1;
    }
    CHECK_EQUAL(sgx_qe_get_quote(&report, quote_size - 1, quote), SGX_QL_ERROR_INVALID_PARAMETER);
    CHECK_EQUAL(sgx_qe_get_quote(NULL, quote_size, quote), SGX_QL_ERROR_INVALID_PARAMETER);

    /* An enclave can compute the MAC of any report that is meant for itself. */
    sgx_target_info_t itself;
    CHECK_OK(RESULT_OF(enclave, own_target, &itself));
    report = report_for(&itself, "");
    CHECK_EQUAL(sgx_qe_get_quote(&report, quote_size, quote), SGX_QL_INVALID_REPORT);
}

static void check_quote_ex(void)
{
    sgx_att_key_id_t key, epid = {0};
    sgx_target_info_t target;
    sgx_qe_report_info_t info = {.nonce = {"a nonce"}};
    size_t id_size = 0;
    uint8_t id[32];
    uint32_t size;
    CHECK_OK(sgx_select_att_key_id(NULL, 0, &key));
    CHECK_OK(sgx_init_quote_ex(&key, &target, &id_size, NULL));
    CHECK_EQUAL(id_size, sizeof id);
    CHECK_OK(sgx_init_quote_ex(&key, &target, &id_size, id));
    CHECK_OK(sgx_get_quote_size_ex(&key, &size));
    CHECK_EQUAL(size, quote_size);
    CHECK_EQUAL(sgx_get_quote_size_ex(&epid, &size), SGX_ERROR_UNSUPPORTED_ATT_KEY_ID);

    const sgx_report_t report = report_for(&target, "through quote_ex");
    CHECK_OK(sgx_get_quote_ex(&report, &key, NULL, quote, size));
    check_layout(&report);
    CHECK_OK(RESULT_OF(enclave, own_target, &info.app_enclave_target_info));
    CHECK_OK(sgx_get_quote_ex(&report, &key, &info, quote, size));
    CHECK_OK(RESULT_OF(enclave, check_receipt, &info.qe_report, info.nonce.rand, quote, size));
    CHECK(!memcmp(&info.qe_report.body.mr_enclave, &target.mr_enclave, sizeof target.mr_enclave));
}

static sgx_ql_qv_result_t verify(quote3_error_t expected)
{
    sgx_ql_qv_supplemental_t supplemental;
    tee_supp_data_descriptor_t wanted = {.p_data = (uint8_t *)&supplemental};
    sgx_ql_qv_result_t result = SGX_QL_QV_RESULT_OK;
    uint32_t expired = 1;
    CHECK_OK(tee_get_supplemental_data_version_and_size(quote, quote_size, NULL, &wanted.data_size));
    CHECK_EQUAL(wanted.data_size, sizeof supplemental);
    CHECK_EQUAL(tee_verify_quote(quote, quote_size, NULL, 0, &expired, &result, NULL, &wanted),
                expected);
    CHECK(!expired && (expected || supplemental.tcb_cpusvn.svn[0] >= 1));
    return result;
}

static void check_verification(const char *policy)
{
    CHECK(setenv("MOTTE_POLICY", "/no/such/policy", 1) == 0);
    CHECK_CONTAINS(STDERR_OF(CHECK(verify(SGX_QL_NO_QUOTE_COLLATERAL_DATA))), "/no/such/policy");
    CHECK(setenv("MOTTE_POLICY", policy, 1) == 0);
    CHECK_EQUAL(verify(SGX_QL_SUCCESS), SGX_QL_QV_RESULT_OK);
    ((sgx_quote3_t *)quote)->report_body.report_data.d[0] ^= 1;
    CHECK_CONTAINS(STDERR_OF(CHECK_EQUAL(verify(SGX_QL_SUCCESS), SGX_QL_QV_RESULT_INVALID_SIGNATURE)),
                   "quote-signature");
}

static void check_interfaces(const char *policy)
{
    CHECK(seteuid(NOBODY) == 0 && !fopen("/dev/tpmrm0", "r+"));
    const sgx_report_t report = make_quote("without rights");
    check_layout(&report);
    check_forgeries(report);
    check_quote_ex();
    CHECK(seteuid(0) == 0);
    check_verification(policy);
}

static void make_aesm_quote(const char *text)
{
    sgx_target_info_t target;
    sgx_qe_report_info_t info = {.nonce = {"a nonce"}};
    CHECK(seteuid(NOBODY) == 0);
    CHECK_OK(aesm_target(&target));
    sgx_report_t report = report_for(&target, text);
    CHECK_OK(RESULT_OF(enclave, own_target, &info.app_enclave_target_info));
    CHECK((quote = malloc(AESM_QUOTE_ROOM)));
    CHECK_OK(aesm_quote(&report, &info, quote, &quote_size));
    check_layout(&report);
    CHECK_OK(RESULT_OF(enclave, check_receipt, &info.qe_report, info.nonce.rand, quote, quote_size));
    report.body.report_data.d[0] ^= 1;
    CHECK_EQUAL(aesm_quote(&report, &info, quote, &quote_size), AESM_INVALID_REPORT);
    CHECK(seteuid(0) == 0);
}

static void quote_each_line(const char *folder)
{
    char text[65], path[4096];
    while (scanf("%64s", text) == 1) {
        make_quote(text);
        snprintf(path, sizeof path, "%s/%s.quote", folder, text);
        save(path, quote, quote_size);
        CHECK(puts(text) >= 0 && fflush(stdout) == 0);
    }
}

int main(int argc, char **argv)
{
    char secret[33] = {0};
    uint8_t sealed[SEALED_SIZE];
    size_t size;

    CHECK(argc >= 3);
    const int debug = !strcmp(argv[1], "debug-quote");
    CHECK_OK(sgx_create_enclave(enclave_path("enclave.signed.so"), debug, NULL, NULL, &enclave, NULL));
    if (argc == 4 && (debug || !strcmp(argv[1], "quote"))) {
        make_quote(argv[3]);
        save(argv[2], quote, quote_size);
    } else if (argc == 4 && !strcmp(argv[1], "aesm-quote")) {
        make_aesm_quote(argv[3]);
        save(argv[2], quote, quote_size);
    } else if (!strcmp(argv[1], "quotes")) {
        quote_each_line(argv[2]);
    } else if (argc == 4 && !strcmp(argv[1], "seal")) {
        snprintf(secret, sizeof secret, "%s", argv[3]);
        CHECK_OK(RESULT_OF(enclave, seal, secret, sealed));
        save(argv[2], sealed, sizeof sealed);
    } else if (!strcmp(argv[1], "unseal")) {
        const uint8_t *stored = slurp(argv[2], &size);
        CHECK_EQUAL(size, sizeof sealed);
        CHECK_OK(RESULT_OF(enclave, unseal, stored, secret));
        puts(secret);
    } else {
        CHECK(!strcmp(argv[1], "check"));
        check_interfaces(argv[2]);
    }
    return sgx_destroy_enclave(enclave);
}
