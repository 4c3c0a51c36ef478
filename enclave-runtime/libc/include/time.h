/* Calendar arithmetic, in UTC. An enclave has no clock. */
#ifndef _TIME_H_
#define _TIME_H_

#include <sys/_types.h>

#if !defined(_CLOCK_T_DEFINED_) && !defined(_CLOCK_T_DEFINED)
#define _CLOCK_T_DEFINED_
#define _CLOCK_T_DEFINED
typedef __clock_t clock_t;
#endif

#if !defined(_TIME_T_DEFINED_) && !defined(_TIME_T_DEFINED)
#define _TIME_T_DEFINED_
#define _TIME_T_DEFINED
typedef __time_t time_t;
#endif

#ifndef _TM_DEFINED
#define _TM_DEFINED
struct tm {
    int tm_sec, tm_min, tm_hour, tm_mday, tm_mon, tm_year, tm_wday, tm_yday, tm_isdst;
    long tm_gmtoff;
    char *tm_zone;
};
#endif

__BEGIN_DECLS
char *asctime(const struct tm *);
char *asctime_r(const struct tm *, char *);
double difftime(time_t, time_t);
time_t mktime(struct tm *);
size_t strftime(char *, size_t, const char *, const struct tm *);
char *strptime(const char *, const char *, struct tm *);

#ifdef __TLIBC_EXTRAS
struct tm *gmtime_r(const time_t *, struct tm *);
time_t timegm(struct tm *);
#endif
__END_DECLS

#endif
