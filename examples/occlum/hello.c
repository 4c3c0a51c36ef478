/* An ordinary Linux program for Occlum. It uses what depends most on the machine below: threads,
 * signals, faults, the clock and a quote, which it writes to /host/quote.bin. */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

struct quote_request {
    const uint8_t *report_data;
    uint32_t *size;
    uint8_t *quote;
};

/* The ioctls of Occlum's /dev/sgx. */
#define GET_QUOTE_SIZE _IOR('s', 7, uint32_t)
#define GET_QUOTE _IOWR('s', 8, struct quote_request)

static volatile sig_atomic_t is_spinning, is_signalled;
static sigjmp_buf after_fault;

static void on_signal(int number)
{
    if (number == SIGILL)
        siglongjmp(after_fault, 1);
    is_signalled = 1;
}

/* It makes no system call, so Occlum must interrupt it to deliver the signal. */
static void *spin(void *unused)
{
    for (is_spinning = 1; !is_signalled;) {
    }
    return unused;
}

static void interrupt_a_thread(void)
{
    pthread_t thread;
    signal(SIGUSR1, on_signal);
    if (pthread_create(&thread, NULL, spin, NULL) != 0)
        errx(1, "cannot start a thread");
    while (!is_spinning)
        usleep(1000);
    pthread_kill(thread, SIGUSR1);
    pthread_join(thread, NULL);
    puts("a spinning thread got its signal");
}

static void survive_a_fault(void)
{
    signal(SIGILL, on_signal);
    if (!sigsetjmp(after_fault, 1))
        __builtin_trap();
    puts("an invalid opcode became SIGILL");
}

static void write_quote(void)
{
    static const uint8_t report_data[64] = "nonce";
    uint32_t size;
    const int device = open("/dev/sgx", O_RDONLY);
    if (device < 0 || ioctl(device, GET_QUOTE_SIZE, &size) < 0)
        err(1, "/dev/sgx");
    struct quote_request request = {report_data, &size, malloc(size)};
    if (!request.quote || ioctl(device, GET_QUOTE, &request) < 0)
        err(1, "cannot get a quote");
    FILE *file = fopen("/host/quote.bin", "wb");
    if (!file || fwrite(request.quote, size, 1, file) != 1 || fclose(file) != 0)
        err(1, "/host/quote.bin");
    printf("a quote of %u bytes is in quote.bin\n", size);
}

int main(void)
{
    const time_t now = time(NULL);
    printf("the time is %s", asctime(gmtime(&now)));
    interrupt_a_thread();
    survive_a_fault();
    write_quote();
    return 0;
}
