/* An enclave has only the C locale, and no setlocale. An application may bring its own. */
#pragma GCC system_header
#if __has_include_next(<locale.h>)
#include_next <locale.h>
#endif
