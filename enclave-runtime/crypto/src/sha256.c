#include "hash.h"

DEFINE_HASH(sha256, SHA256, SHA256_CTX, uint32_t)
