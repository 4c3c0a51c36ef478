/* A speculation barrier, for use after a check of untrusted input. */
#ifndef _SGX_LFENCE_H_
#define _SGX_LFENCE_H_

#define sgx_lfence __builtin_ia32_lfence

#endif
