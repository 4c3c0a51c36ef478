#include "hash.h"

DEFINE_HASH(sha384, SHA384, SHA512_CTX, uint32_t)
