#include "work.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include "harness.h"

enum { PAGE = 4096 };

void system_calls(unsigned rounds)
{
    while (rounds--)
        syscall(SYS_getppid);
}

static void leave(void)
{
    _exit(0);
}

void forks(unsigned rounds)
{
    /* The arguments' length moves the stack, and frames that span two pages cost a second copy. */
    volatile char *to_middle_of_page = alloca((uintptr_t)__builtin_frame_address(0) % PAGE + PAGE / 2);
    *to_middle_of_page = 0;
    while (rounds--)
        CHECK_EQUAL(in_child(leave), 0);
}

void page_faults(unsigned rounds)
{
    const size_t size = (rounds + 1) * PAGE;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    while (rounds--)
        ((volatile char *)memory)[rounds * PAGE] = 1;
    CHECK(munmap(memory, size) == 0);
}

void pipe_transfers(unsigned rounds)
{
    static char page[PAGE];
    int ends[2];
    CHECK(pipe(ends) == 0);
    while (rounds--)
        CHECK(write(ends[1], page, PAGE) == PAGE && read(ends[0], page, PAGE) == PAGE);
    CHECK(close(ends[0]) == 0 && close(ends[1]) == 0);
}

/* A round passes a byte to another process and back. */
void context_switches(unsigned rounds)
{
    int there[2], back[2];
    char token = 0;
    CHECK(pipe(there) == 0 && pipe(back) == 0);
    const pid_t child = fork();
    if (child == 0) {
        while (rounds--)
            CHECK(read(there[0], &token, 1) == 1 && write(back[1], &token, 1) == 1);
        leave();
    }
    CHECK(child > 0);
    while (rounds--)
        CHECK(write(there[1], &token, 1) == 1 && read(back[0], &token, 1) == 1);
    CHECK(waitpid(child, NULL, 0) == child);
    for (int end = 0; end < 2; end++)
        CHECK(close(there[end]) == 0 && close(back[end]) == 0);
}
