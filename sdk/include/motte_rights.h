/* How an enclave changes the rights of its own pages, in any mode. It is in libsgx_trts. */
#ifndef MOTTE_RIGHTS_H
#define MOTTE_RIGHTS_H

#include "motte_privileged.h"

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Gives whole pages of the enclave these rights: MOTTE_READ, MOTTE_WRITE and MOTTE_EXECUTE, or none.
 * It calls the monitor once for each 2 MiB, and Linux takes no part. With bit 0 of <MiscSelect>, a
 * refused access reaches the handlers of sgx_register_exception_handler. A page that the enclave
 * does not have raises a page fault.
 *
 * The change holds at once for the calling thread. Another thread that is inside may keep the old
 * rights until it next enters.
 */
sgx_status_t motte_change_rights(void *address, size_t size, unsigned rights);

#ifdef __cplusplus
}
#endif

#endif
