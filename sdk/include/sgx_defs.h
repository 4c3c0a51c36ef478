/* Declaration markers. x86-64 Linux has one calling convention, so most are empty. */
#ifndef _SGX_DEFS_H_
#define _SGX_DEFS_H_

#define SGXAPI
#define SGX_CDECL
#define SGX_STDCALL
#define SGX_FASTCALL
#define SGX_NOCONVENTION
#define SGX_DLLIMPORT
#define SGX_DEPRECATED __attribute__((deprecated))

/* Declares an OCALL's host function. The parameters come in their own parentheses. */
#define SGX_UBRIDGE(convention, name, parameters) convention name parameters

/* GNU C predefines `linux` as 1, which would spoil the path below. */
#undef linux
#define SGX_CXX_NATIVE_HEADER(header) <stdc++/linux/header>

#endif
