// There is only the C locale, so none is switched to before formatting.
#ifndef _GLIBCXX_CXX_LOCALE_H
#define _GLIBCXX_CXX_LOCALE_H 1

#include <bits/c++config.h>

#define _GLIBCXX_C_LOCALE_GNU 1
#define _GLIBCXX_NUM_CATEGORIES 6

struct __locale_struct;

namespace std _GLIBCXX_VISIBILITY(default) {
typedef __locale_struct *__c_locale;

inline int __convert_from_v(const __c_locale &, char *__out, const int __size, const char *__format, ...)
{
    __builtin_va_list __args;
    __builtin_va_start(__args, __format);
    const int __length = __builtin_vsnprintf(__out, __size, __format, __args);
    __builtin_va_end(__args);
    return __length;
}
}

#endif
