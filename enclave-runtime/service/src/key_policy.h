/* The parts of KEYREQUEST that several services check. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "sgx_key.h"

#define POLICY_IDENTITY (SGX_KEYPOLICY_MRENCLAVE | SGX_KEYPOLICY_MRSIGNER)
#define POLICY_KSS_IDENTITY                                                                        \
    (SGX_KEYPOLICY_CONFIGID | SGX_KEYPOLICY_ISVFAMILYID | SGX_KEYPOLICY_ISVEXTPRODID)
#define POLICY_NEEDS_KSS (POLICY_KSS_IDENTITY | SGX_KEYPOLICY_NOISVPRODID)
#define POLICY_DEFINED (POLICY_IDENTITY | POLICY_NEEDS_KSS)

static inline bool all_zero(const uint8_t *bytes, size_t size)
{
    while (size && !bytes[size - 1])
        size--;
    return size == 0;
}
