#include "hash.h"

DEFINE_HASH(sha1, SHA1, SHA_CTX, size_t)
