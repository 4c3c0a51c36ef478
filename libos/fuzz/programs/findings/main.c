/* One check for each kind of fault that the fuzzer of system calls has found. It runs as root, over the mock host. */
#include <asm/prctl.h>
#include <mqueue.h>
#include <sched.h>
#include <sys/syscall.h>

#include "../common.h"

#define CHECK(condition) ((condition) ? (void)0 : found(__func__, "%s (errno %d)", #condition, errno))
#define FAILS(call, error) CHECK((long)(call) == -1 && errno == (error))

static void queue_is_checked_whatever_the_flags(void)
{
    CHECK(mq_open("/queue", O_RDWR | O_CREAT, 0600, NULL) >= 0 && setuid(1000) == 0);
    FAILS(mq_open("/queue", O_PATH), EACCES);
}

static void segment_base_is_an_address_of_a_process(void)
{
    FAILS(syscall(SYS_arch_prctl, ARCH_SET_GS, (1l << 47) - 1), EPERM);
}

static void populating_ends_with_the_memory(void)
{
    const size_t size = 1ul << 40;
    char *const memory = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_POPULATE, -1, 0);
    unsigned char is_resident;
    CHECK(memory != MAP_FAILED && mincore(memory + (1 << 30), PAGE, &is_resident) == 0 && !is_resident);
}

static void sibling_cannot_signal_the_parent(void)
{
    if (fork() == 0) {
        CHECK(setuid(1000) == 0 && syscall(SYS_clone, CLONE_PARENT | SIGKILL, 0, 0, 0, 0) >= 0);
        _exit(0);
    }
    CHECK(wait(NULL) > 0 && wait(NULL) > 0);
}

int main(void)
{
    void (*const checks[])(void) = {
        queue_is_checked_whatever_the_flags,
        segment_base_is_an_address_of_a_process,
        populating_ends_with_the_memory,
        sibling_cannot_signal_the_parent,
    };
    if (!read_greeting())
        return 2;
    for (size_t index = 0; index < COUNT(checks); index++) {
        int status;
        if (fork() == 0)
            checks[index](), _exit(0);
        CHECK(wait(&status) > 0 && status == 0);
    }
    dprintf(STDERR_FILENO, "steps %zu\n", COUNT(checks));
    return 0;
}
