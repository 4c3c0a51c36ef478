/* Motte has no sgx_ra_* functions: that protocol rests on EPID quotes, which only Intel could
 * verify. This header and the empty libsgx_tkey_exchange.a let programs build that name them
 * without using them. To attest to a remote party, use sgx_dcap_ql_wrapper.h. */
#ifndef _SGX_TKEY_EXCHANGE_H_
#define _SGX_TKEY_EXCHANGE_H_

#include "sgx.h"
#include "sgx_defs.h"
#include "sgx_key_exchange.h"

#endif
