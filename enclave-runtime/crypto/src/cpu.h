/* Which of OpenSSL's code paths this CPU can run. */
#pragma once

#include <stdbool.h>

/* Must run before any of OpenSSL's code. Cheap after the first call. */
void motte_crypto_detect_cpu(void);

/* Whether the one-pass AES-GCM code, which needs AVX and MOVBE, can run. */
bool motte_crypto_has_avx_gcm(void);
