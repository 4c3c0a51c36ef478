/* What the distribution's builds of OpenSSL and BearSSL expect around them. The build points
 * their references here; OpenSSL's own OPENSSL_cleanse would bring its CPUID probe along. */
#include "secret.h"

void motte_crypto_cleanse(void *secret, size_t size)
{
    wipe(secret, size);
}

/* Serves both __memcpy_chk and __memmove_chk. */
void *motte_crypto_copy_checked(void *to, const void *from, size_t size, size_t room)
{
    if (size > room)
        abort();
    return memmove(to, from, size);
}

void *motte_crypto_set_checked(void *to, int byte, size_t size, size_t room)
{
    if (size > room)
        abort();
    return memset(to, byte, size);
}
