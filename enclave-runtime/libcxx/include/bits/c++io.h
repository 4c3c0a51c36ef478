// An enclave has no files, and the name FILE is the application's to use.
#ifndef _GLIBCXX_CXX_IO_H
#define _GLIBCXX_CXX_IO_H 1

#include <bits/gthr.h>
#include <cstdio>

namespace std {
typedef __gthread_mutex_t __c_lock;
typedef void __c_file;
}

#endif
