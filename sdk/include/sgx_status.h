/* The name that early SDKs gave to sgx_error.h. */
#ifndef _SGX_STATUS_H_
#define _SGX_STATUS_H_

#include "sgx_error.h"

#endif
