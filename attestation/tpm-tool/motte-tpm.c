/*
 * The motte command's way to the TPM, through tpm2-tss. It is a program of its own so that
 * verifying needs no TPM library, and uses the System API so that an initramfs needs no OpenSSL.
 *
 * Arguments and results are numbers or TPM structures in hexadecimal, one result to a line.
 * The kernel's resource manager flushes what was loaded when the program ends.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <tss2/tss2_mu.h>
#include <tss2/tss2_sys.h>
#include <tss2/tss2_tcti_device.h>

#define DEVICE "/dev/tpmrm0"
/* Every TPM of the PC Client profile moves this much in one command. */
#define NV_CHUNK 512
#define MAX_BYTES 4096

/* Runs a command of the System API, again if the TPM asks for that. */
#define TPM(command, ...)                                                                          \
    do {                                                                                           \
        TSS2_RC code;                                                                              \
        for (int tries = 0; (code = Tss2_Sys_##command(tpm, __VA_ARGS__)); tries++)                \
            wait_or_fail(#command, code, tries);                                                   \
    } while (0)

#define PARSE(type, text, value)                                                                   \
    do {                                                                                           \
        struct bytes input = from_hex(text);                                                       \
        if (Tss2_MU_##type##_Unmarshal(input.data, input.size, NULL, value))                       \
            errx(1, "an argument is not a " #type);                                                \
    } while (0)

#define PRINT(type, value)                                                                         \
    do {                                                                                           \
        struct bytes output = {0};                                                                 \
        if (Tss2_MU_##type##_Marshal(value, output.data, MAX_BYTES, &output.size))                 \
            errx(1, "the TPM gave a bad " #type);                                                  \
        print_hex(output.data, output.size);                                                       \
        puts("");                                                                                  \
    } while (0)

struct bytes {
    size_t size;
    uint8_t data[MAX_BYTES];
};

static TSS2_SYS_CONTEXT *tpm;
static const TSS2L_SYS_AUTH_COMMAND no_password = {1, {{.sessionHandle = TPM2_RH_PW}}};

static struct bytes from_hex(const char *text)
{
    struct bytes bytes = {.size = strlen(text) / 2};

    if (bytes.size > MAX_BYTES || strspn(text, "0123456789abcdef") != 2 * bytes.size)
        errx(1, "an argument is too long, or not hexadecimal");
    for (size_t i = 0; i < bytes.size; i++)
        sscanf(text + 2 * i, "%2hhx", &bytes.data[i]);
    return bytes;
}

static uint32_t number(const char *text)
{
    return strtoul(text, NULL, 16);
}

static void print_hex(const uint8_t *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        printf("%02x", data[i]);
}

/* Without the bits that number the handle, session or parameter at fault. */
static TSS2_RC error_of(TSS2_RC code)
{
    return code & TPM2_RC_FMT1 ? code & ~(TPM2_RC_N_MASK | TPM2_RC_P) : code;
}

static void wait_or_fail(const char *command, TSS2_RC code, int tries)
{
    const char *cause = "the TPM refused";

    switch (error_of(code)) {
    case TPM2_RC_RETRY:
    case TPM2_RC_YIELDED:
    case TPM2_RC_TESTING:
    case TPM2_RC_NV_RATE:
        if (tries < 50) {
            usleep(100 * 1000);
            return;
        }
        /* fall through */
    case TPM2_RC_OBJECT_MEMORY:
    case TPM2_RC_SESSION_MEMORY:
    case TPM2_RC_SESSION_HANDLES:
        cause = "the TPM is busy";
        break;
    case TPM2_RC_LOCKOUT:
        cause = "the TPM is locked out";
        break;
    case TPM2_RC_BAD_AUTH:
    case TPM2_RC_HIERARCHY:
        cause = "the TPM's storage or endorsement hierarchy is disabled or has a password";
        break;
    case TPM2_RC_NV_SPACE:
        cause = "the TPM's storage is full";
        break;
    }
    errx(1, "%s (TPM2_%s: %#x)", cause, command, code);
}

static void open_tpm(void)
{
    TSS2_ABI_VERSION version = TSS2_ABI_VERSION_CURRENT;
    size_t tcti_size = 0, size = Tss2_Sys_GetContextSize(0);

    if (access(DEVICE, R_OK | W_OK))
        err(1, "cannot use a TPM 2.0 at " DEVICE);
    /* The libraries' own messages would only repeat ours. */
    setenv("TSS2_LOG", "all+none", 0);
    Tss2_Tcti_Device_Init(NULL, &tcti_size, DEVICE);
    TSS2_TCTI_CONTEXT *tcti = calloc(1, tcti_size);
    tpm = calloc(1, size);
    if (!tcti || !tpm || Tss2_Tcti_Device_Init(tcti, &tcti_size, DEVICE) ||
        Tss2_Sys_Initialize(tpm, size, tcti, &version))
        errx(1, "the TPM at " DEVICE " does not answer");
}

/* Derives a key in the endorsement hierarchy. `public` may be NULL. */
static TPM2_HANDLE create_key(const char *template, TPM2B_PUBLIC *public)
{
    TPM2B_SENSITIVE_CREATE no_secrets = {0};
    TPML_PCR_SELECTION no_pcrs = {0};
    TPM2B_PUBLIC wanted = {0};
    TPM2_HANDLE key;

    PARSE(TPMT_PUBLIC, template, &wanted.publicArea);
    TPM(CreatePrimary, TPM2_RH_ENDORSEMENT, &no_password, &no_secrets, &wanted, NULL, &no_pcrs,
        &key, public, NULL, NULL, NULL, NULL, NULL);
    return key;
}

static TPM2_HANDLE create_and_print_key(const char *template)
{
    TPM2B_PUBLIC public = {0};
    TPM2_HANDLE key = create_key(template, &public);

    PRINT(TPMT_PUBLIC, &public.publicArea);
    return key;
}

/* TEMPLATE: prints the key. */
static void key(char **arguments)
{
    create_and_print_key(arguments[0]);
}

/* TEMPLATE SELECTION: prints the key, the statement and the signature. */
static void quote(char **arguments)
{
    TPM2_HANDLE key = create_and_print_key(arguments[0]);
    TPMT_SIG_SCHEME keys_own = {.scheme = TPM2_ALG_NULL};
    TPML_PCR_SELECTION pcrs = {0};
    TPM2B_ATTEST statement = {.size = sizeof statement.attestationData};
    TPMT_SIGNATURE signature = {0};

    PARSE(TPML_PCR_SELECTION, arguments[1], &pcrs);
    TPM(Quote, key, &no_password, NULL, &keys_own, &pcrs, &statement, &signature, NULL);
    print_hex(statement.attestationData, statement.size);
    puts("");
    PRINT(TPMT_SIGNATURE, &signature);
}

/* TEMPLATE ENDORSEMENT-TEMPLATE CREDENTIAL SEED: prints the credential's secret. */
static void activate(char **arguments)
{
    TPM2_HANDLE key = create_key(arguments[0], NULL), endorsement = create_key(arguments[1], NULL);
    TSS2L_SYS_AUTH_COMMAND sessions = {2, {no_password.auths[0]}};
    TPM2_HANDLE *policy = &sessions.auths[1].sessionHandle;
    TPMT_SYM_DEF no_cipher = {.algorithm = TPM2_ALG_NULL};
    TPM2B_NONCE nonce = {.size = 16};
    TPM2B_ID_OBJECT credential = {0};
    TPM2B_ENCRYPTED_SECRET seed = {0};
    TPM2B_DIGEST secret = {.size = sizeof secret.buffer};

    PARSE(TPM2B_ID_OBJECT, arguments[2], &credential);
    PARSE(TPM2B_ENCRYPTED_SECRET, arguments[3], &seed);
    TPM(StartAuthSession, TPM2_RH_NULL, TPM2_RH_NULL, NULL, &nonce, NULL, TPM2_SE_POLICY,
        &no_cipher, TPM2_ALG_SHA256, policy, NULL, NULL);
    TPM(PolicySecret, TPM2_RH_ENDORSEMENT, *policy, &no_password, NULL, NULL, NULL, 0, NULL, NULL,
        NULL);
    TPM(ActivateCredential, key, endorsement, &sessions, &credential, &seed, &secret, NULL);
    print_hex(secret.buffer, secret.size);
    puts("");
}

/* PCR DIGESTS */
static void extend(char **arguments)
{
    TPML_DIGEST_VALUES digests = {0};

    PARSE(TPML_DIGEST_VALUES, arguments[1], &digests);
    TPM(PCR_Extend, number(arguments[0]), &no_password, &digests, NULL);
}

/* The attributes and size of an index; all zero if there is none. */
static TPMS_NV_PUBLIC nv_public(TPM2_HANDLE index)
{
    TPM2B_NV_PUBLIC public = {0};
    TSS2_RC code;

    for (int tries = 0; (code = Tss2_Sys_NV_ReadPublic(tpm, index, NULL, &public, NULL, NULL)) &&
                        error_of(code) != TPM2_RC_HANDLE;
         tries++)
        wait_or_fail("NV_ReadPublic", code, tries);
    return public.nvPublic;
}

static uint16_t chunk_at(size_t offset, size_t size)
{
    return size - offset < NV_CHUNK ? size - offset : NV_CHUNK;
}

/* INDEX: prints its content, which is empty if there is none. */
static void nv_read(char **arguments)
{
    TPMS_NV_PUBLIC index = nv_public(number(arguments[0]));
    size_t size = index.attributes & TPMA_NV_WRITTEN ? index.dataSize : 0;

    for (size_t offset = 0; offset < size; offset += NV_CHUNK) {
        TPM2B_MAX_NV_BUFFER chunk = {.size = sizeof chunk.buffer};

        TPM(NV_Read, TPM2_RH_OWNER, index.nvIndex, &no_password, chunk_at(offset, size), offset,
            &chunk, NULL);
        print_hex(chunk.buffer, chunk.size);
    }
    puts("");
}

/* INDEX CONTENT: replaces the index. Empty content only removes it. */
static void nv_write(char **arguments)
{
    struct bytes content = from_hex(arguments[1]);
    TPM2_HANDLE index = number(arguments[0]);
    TPM2B_NV_PUBLIC public = {.nvPublic = {.nvIndex = index,
                                           .nameAlg = TPM2_ALG_SHA256,
                                           .attributes = TPMA_NV_OWNERREAD | TPMA_NV_OWNERWRITE,
                                           .dataSize = content.size}};

    if (nv_public(index).nvIndex)
        TPM(NV_UndefineSpace, TPM2_RH_OWNER, index, &no_password, NULL);
    if (content.size)
        TPM(NV_DefineSpace, TPM2_RH_OWNER, &no_password, NULL, &public, NULL);
    for (size_t offset = 0; offset < content.size; offset += NV_CHUNK) {
        TPM2B_MAX_NV_BUFFER chunk = {.size = chunk_at(offset, content.size)};

        memcpy(chunk.buffer, content.data + offset, chunk.size);
        TPM(NV_Write, TPM2_RH_OWNER, index, &no_password, &chunk, offset, NULL);
    }
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        int arguments;
        void (*run)(char **);
    } commands[] = {
        {"key", 1, key},       {"quote", 2, quote},     {"activate", 4, activate},
        {"extend", 2, extend}, {"nv-read", 1, nv_read}, {"nv-write", 2, nv_write},
    };

    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
        if (argc == 2 + commands[i].arguments && !strcmp(argv[1], commands[i].name)) {
            open_tpm();
            commands[i].run(argv + 2);
            return fflush(stdout) ? 1 : 0;
        }
    }
    errx(2, "this program serves the motte command of its own release");
}
