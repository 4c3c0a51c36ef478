/*
 * The vDSO. It computes the real time from the TSC. Other clocks are system calls: the host can turn the
 * TSC back, and only the kernel can keep one process from then seeing an earlier time than another has.
 */
#include <asm/unistd.h>
#include <linux/time.h>

#define SECOND 1000000000UL

/* The page that libos/task/src/clock.rs writes. */
extern const volatile struct {
	unsigned long sequence, tsc, monotonic, realtime, scale;
} clock_page __attribute__((visibility("hidden")));

static long system_call(long number, long first, void *second)
{
	__asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second) : "rcx", "r11", "memory");
	return number;
}

static unsigned long realtime(void)
{
	unsigned long sequence, base, tsc, time;

	do {
		sequence = clock_page.sequence;
		base = clock_page.tsc;
		__asm__ volatile("lfence");
		tsc = __builtin_ia32_rdtsc();
		time = clock_page.realtime + (unsigned long)((unsigned __int128)(tsc > base ? tsc - base : 0) * clock_page.scale >> 32);
	} while (sequence % 2 || sequence != clock_page.sequence);
	return time;
}

int __vdso_clock_gettime(int clock, struct timespec *result)
{
	if (clock != CLOCK_REALTIME && clock != CLOCK_REALTIME_COARSE)
		return system_call(__NR_clock_gettime, clock, result);
	unsigned long time = realtime();
	*result = (struct timespec){time / SECOND, time % SECOND};
	return 0;
}

int __vdso_gettimeofday(struct timeval *result, struct timezone *zone)
{
	unsigned long time = realtime();

	if (result)
		*result = (struct timeval){time / SECOND, time % SECOND / 1000};
	if (zone)
		*zone = (struct timezone){0, 0};
	return 0;
}

long __vdso_time(long *result)
{
	long seconds = realtime() / SECOND;

	if (result)
		*result = seconds;
	return seconds;
}
