#include "key-exchange_t.h"
#include "sgx_tkey_exchange.h"

sgx_status_t start(const sgx_ec256_public_t *party_key, sgx_ra_context_t *context)
{
    return sgx_ra_init(party_key, 0, context);
}

sgx_status_t reveal_key(sgx_ra_context_t context, int type, uint8_t key[16])
{
    return sgx_ra_get_keys(context, type, (sgx_ra_key_128_t *)key);
}

sgx_status_t finish(sgx_ra_context_t context)
{
    return sgx_ra_close(context);
}
