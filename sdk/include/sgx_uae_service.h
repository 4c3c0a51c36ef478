/* The three interfaces of the platform's services, under their older common name. */
#ifndef _SGX_UAE_SERVICE_H_
#define _SGX_UAE_SERVICE_H_

#include "sgx_uae_epid.h"
#include "sgx_uae_launch.h"
#include "sgx_uae_quote_ex.h"

#endif
