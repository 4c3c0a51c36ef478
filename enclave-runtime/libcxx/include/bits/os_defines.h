// What the library assumes about the system. Replaces the version for glibc.
#ifndef _GLIBCXX_OS_DEFINES
#define _GLIBCXX_OS_DEFINES 1

#define _GLIBCXX_GTHREAD_USE_WEAK 0
#define _GLIBCXX_NO_OBSOLETE_ISINF_ISNAN_DYNAMIC 1

// Stands in for rand() in std::random_shuffle.
extern "C++" {
namespace std {
int __shuffle_rand();
}
}

#endif
