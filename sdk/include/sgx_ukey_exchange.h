/* The application's side of sgx_tkey_exchange.h: types only, and libsgx_ukey_exchange.a is empty.
 */
#ifndef _SGX_UKEY_EXCHANGE_H_
#define _SGX_UKEY_EXCHANGE_H_

#include "sgx_defs.h"
#include "sgx_eid.h"
#include "sgx_key_exchange.h"

#endif
