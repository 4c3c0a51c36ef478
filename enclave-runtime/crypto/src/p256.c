/* ECDH and ECDSA on NIST P-256, over BearSSL's constant-time code. */
#include <bearssl.h>

#include "integer.h"
#include "secret.h"
#include "sgx_tcrypto.h"
#include "sgx_trts.h"

#define SIZE SGX_ECP256_KEY_SIZE
#define CURVE BR_EC_secp256r1
#define ENGINE (&br_ec_p256_m31)
#define UNCOMPRESSED 4

typedef uint8_t scalar_t[SIZE];

/* As SEC 1 encodes it. */
typedef struct {
    uint8_t form, x[SIZE], y[SIZE];
} point_t;

/* SEC 2, section 2.4.2. */
static const uint8_t FIELD_PRIME[SIZE] = {
    0xff, 0xff, 0xff, 0xff, 0x00, 0x00, 0x00, 0x01, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00, 0x00,
    0x00, 0x00, 0x00, 0x00, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff,
};

/* Big-endian difference = a - b, in constant time. Returns the borrow. */
static unsigned subtract(uint8_t *difference, const uint8_t *a, const uint8_t *b)
{
    unsigned borrow = 0;
    for (int i = SIZE - 1; i >= 0; i--) {
        unsigned digit = a[i] - b[i] - borrow;
        difference[i] = (uint8_t)digit;
        borrow = digit >> 8 & 1;
    }
    return borrow;
}

static bool is_below(const uint8_t *a, const uint8_t *b)
{
    scalar_t difference;
    bool below = subtract(difference, a, b);
    WIPE(difference);
    return below;
}

/* BearSSL leaves the range checks of scalars and coordinates to its caller. */
static bool import_scalar(scalar_t scalar, const void *little_endian)
{
    static const scalar_t zero;
    size_t order_size;
    copy_reversed(scalar, little_endian, SIZE);
    return is_below(zero, scalar) && is_below(scalar, ENGINE->order(CURVE, &order_size));
}

static bool import_point(point_t *point, const sgx_ec256_public_t *key)
{
    point->form = UNCOMPRESSED;
    copy_reversed(point->x, key->gx, SIZE);
    copy_reversed(point->y, key->gy, SIZE);
    return is_below(point->x, FIELD_PRIME) && is_below(point->y, FIELD_PRIME);
}

/* Fails for a point that is not on the curve. */
static bool multiply(point_t *point, const uint8_t *scalar, size_t scalar_size)
{
    return ENGINE->mul((uint8_t *)point, sizeof *point, scalar, scalar_size, CURVE);
}

sgx_status_t sgx_ecc256_open_context(sgx_ecc_state_handle_t *handle)
{
    static char no_state_is_needed;
    if (!handle)
        return SGX_ERROR_INVALID_PARAMETER;
    *handle = &no_state_is_needed;
    return SGX_SUCCESS;
}

sgx_status_t sgx_ecc256_close_context(sgx_ecc_state_handle_t handle)
{
    return handle ? SGX_SUCCESS : SGX_ERROR_INVALID_PARAMETER;
}

sgx_status_t sgx_ecc256_calculate_pub_from_priv(const sgx_ec256_private_t *private_key,
                                                sgx_ec256_public_t *public_key)
{
    if (!private_key || !public_key)
        return SGX_ERROR_INVALID_PARAMETER;
    scalar_t scalar;
    point_t point = {0};
    bool valid = import_scalar(scalar, private_key);
    if (valid)
        ENGINE->mulgen((uint8_t *)&point, scalar, SIZE, CURVE);
    WIPE(scalar);
    copy_reversed(public_key->gx, point.x, SIZE);
    copy_reversed(public_key->gy, point.y, SIZE);
    return valid ? SGX_SUCCESS : SGX_ERROR_UNEXPECTED;
}

sgx_status_t sgx_ecc256_create_key_pair(sgx_ec256_private_t *private_key,
                                        sgx_ec256_public_t *public_key,
                                        sgx_ecc_state_handle_t handle)
{
    if (!private_key || !public_key || !handle)
        return SGX_ERROR_INVALID_PARAMETER;
    /* One random number in 2^32 is not below the order of the group, and is drawn again. */
    do {
        if (sgx_read_rand(private_key->r, SIZE) != SGX_SUCCESS)
            return SGX_ERROR_UNEXPECTED;
    } while (sgx_ecc256_calculate_pub_from_priv(private_key, public_key) != SGX_SUCCESS);
    return SGX_SUCCESS;
}

sgx_status_t sgx_ecc256_check_point(const sgx_ec256_public_t *point,
                                    const sgx_ecc_state_handle_t handle, int *valid)
{
    if (!point || !handle || !valid)
        return SGX_ERROR_INVALID_PARAMETER;
    const uint8_t one = 1;
    point_t imported;
    *valid = import_point(&imported, point) && multiply(&imported, &one, sizeof one);
    return SGX_SUCCESS;
}

sgx_status_t sgx_ecc256_compute_shared_dhkey(const sgx_ec256_private_t *private_key,
                                             const sgx_ec256_public_t *peer,
                                             sgx_ec256_dh_shared_t *shared,
                                             sgx_ecc_state_handle_t handle)
{
    if (!private_key || !peer || !shared || !handle)
        return SGX_ERROR_INVALID_PARAMETER;
    scalar_t scalar;
    point_t point;
    bool valid = import_scalar(scalar, private_key) && import_point(&point, peer) &&
                 multiply(&point, scalar, SIZE);
    if (valid)
        copy_reversed(shared->s, point.x, SIZE);
    WIPE(scalar);
    WIPE(point);
    return valid ? SGX_SUCCESS : SGX_ERROR_INVALID_PARAMETER;
}

/* remainder = (2 * remainder + bit) mod modulus, in constant time. */
static void shift_in(scalar_t remainder, unsigned bit, const scalar_t modulus)
{
    unsigned carry = bit;
    for (int i = SIZE - 1; i >= 0; i--) {
        carry |= (unsigned)remainder[i] << 1;
        remainder[i] = (uint8_t)carry;
        carry >>= 8;
    }
    scalar_t reduced;
    uint8_t keep = (uint8_t)-(subtract(reduced, remainder, modulus) & ~carry);
    for (int i = 0; i < SIZE; i++)
        remainder[i] = (remainder[i] & keep) | (reduced[i] & ~keep);
    WIPE(reduced);
}

sgx_status_t sgx_calculate_ecdsa_priv_key(const unsigned char *seed, int seed_size,
                                          const unsigned char *order_minus_1, int order_size,
                                          unsigned char *key, int key_size)
{
    if (!seed || seed_size <= 0 || !order_minus_1 || order_size <= 0 || !key || key_size < SIZE)
        return SGX_ERROR_INVALID_PARAMETER;
    if (order_size != SIZE || !significant_size(order_minus_1, SIZE)) {
        memset(key, 0, key_size);
        return SGX_ERROR_UNEXPECTED;
    }
    scalar_t modulus, remainder = {0}, minus_one;
    copy_reversed(modulus, order_minus_1, SIZE);
    for (size_t bit = (size_t)seed_size * 8; bit--;)
        shift_in(remainder, seed[bit / 8] >> bit % 8 & 1, modulus);
    memset(minus_one, 0xff, SIZE);
    subtract(key, remainder, minus_one);
    WIPE(remainder);
    return SGX_SUCCESS;
}

sgx_status_t sgx_ecdsa_sign(const uint8_t *data, uint32_t size,
                            const sgx_ec256_private_t *private_key,
                            sgx_ec256_signature_t *signature, sgx_ecc_state_handle_t handle)
{
    if (!data || !size || !private_key || !signature || !handle)
        return SGX_ERROR_INVALID_PARAMETER;
    sgx_sha256_hash_t hash;
    sgx_sha256_msg(data, size, &hash);
    scalar_t scalar;
    const br_ec_private_key key = {.curve = CURVE, .x = scalar, .xlen = SIZE};
    uint8_t r_and_s[2 * SIZE];
    bool valid = import_scalar(scalar, private_key) &&
                 br_ecdsa_i31_sign_raw(ENGINE, &br_sha256_vtable, hash, &key, r_and_s);
    WIPE(scalar);
    if (!valid)
        return SGX_ERROR_UNEXPECTED;
    copy_reversed(signature->x, r_and_s, SIZE);
    copy_reversed(signature->y, r_and_s + SIZE, SIZE);
    return SGX_SUCCESS;
}

sgx_status_t sgx_ecdsa_verify_hash(const uint8_t *hash, const sgx_ec256_public_t *public_key,
                                   const sgx_ec256_signature_t *signature, uint8_t *result,
                                   sgx_ecc_state_handle_t handle)
{
    if (!hash || !public_key || !signature || !result || !handle)
        return SGX_ERROR_INVALID_PARAMETER;
    point_t point;
    const br_ec_public_key key = {.curve = CURVE, .q = (uint8_t *)&point, .qlen = sizeof point};
    uint8_t r_and_s[2 * SIZE];
    bool valid =
        import_point(&point, public_key) && import_scalar(r_and_s, signature->x) &&
        import_scalar(r_and_s + SIZE, signature->y) &&
        br_ecdsa_i31_vrfy_raw(ENGINE, hash, SGX_SHA256_HASH_SIZE, &key, r_and_s, sizeof r_and_s);
    *result = valid ? SGX_EC_VALID : SGX_EC_INVALID_SIGNATURE;
    return SGX_SUCCESS;
}

sgx_status_t sgx_ecdsa_verify(const uint8_t *data, uint32_t size,
                              const sgx_ec256_public_t *public_key,
                              const sgx_ec256_signature_t *signature, uint8_t *result,
                              sgx_ecc_state_handle_t handle)
{
    if (!data || !size)
        return SGX_ERROR_INVALID_PARAMETER;
    sgx_sha256_hash_t hash;
    sgx_sha256_msg(data, size, &hash);
    return sgx_ecdsa_verify_hash(hash, public_key, signature, result, handle);
}
