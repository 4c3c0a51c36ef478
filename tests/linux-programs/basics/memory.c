#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "parts.h"

void copy_on_write(void)
{
    volatile char *own = map(64 * PAGE, MAP_PRIVATE), *shared = map(PAGE, MAP_SHARED);
    int ends[2];
    memset((char *)own, 1, 32 * PAGE);
    CHECK(pipe(ends) == 0);
    const pid_t child = fork();
    if (child == 0) {
        /* The kernel's own write must copy the page too. */
        CHECK(read(ends[0], (char *)own + PAGE, 1) == 1 && own[0] == 1 && own[40 * PAGE] == 0);
        own[2 * PAGE] = *shared = 3;
        _exit(0);
    }
    own[0] = own[40 * PAGE] = 2;
    CHECK(write(ends[1], "x", 1) == 1 && status_of(child) == 0);
    CHECK(own[PAGE] == 1 && own[2 * PAGE] == 1 && *shared == 3);
}

void mappings(void)
{
    char path[] = "/tmp/basics-XXXXXX", byte;
    const int file = mkstemp(path);
    CHECK(file >= 0 && unlink(path) == 0 && ftruncate(file, 2 * PAGE) == 0);
    volatile char *shared = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    volatile char *own = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    CHECK(shared != MAP_FAILED && own != MAP_FAILED);
    shared[0] = 'a';
    CHECK(pread(file, &byte, 1, 0) == 1 && byte == 'a' && own[0] == 'a');
    own[0] = 'b';
    CHECK(pwrite(file, "c", 1, PAGE) == 1 && shared[PAGE] == 'c' && shared[0] == 'a');
    CHECK(signal_of(read_at, (char *)shared + 2 * PAGE) == SIGBUS);
    CHECK(ftruncate(file, PAGE) == 0 && signal_of(read_at, (char *)shared + PAGE) == SIGBUS);
    CHECK(madvise((char *)own, PAGE, MADV_DONTNEED) == 0 && own[0] == 'a');

    char *small = map(2 * PAGE, MAP_PRIVATE);
    small[0] = 'd';
    CHECK(mprotect(small + PAGE, PAGE, PROT_NONE) == 0 && signal_of(read_at, small + PAGE) == SIGSEGV);
    char *large = mremap(small, PAGE, 1 << 26, MREMAP_MAYMOVE);
    CHECK(large != MAP_FAILED && large[0] == 'd' && large[1 << 25] == 0 && signal_of(read_at, small) == SIGSEGV);
}

static atomic_long *counters;
static atomic_int is_done;

static void count_up(void *counter)
{
    while (!is_done)
        atomic_fetch_add((atomic_long *)counter, 1);
}

static void *keep_counting(void *counter)
{
    while (signal_of(count_up, counter))
        sched_yield();
    return NULL;
}

/* Once mprotect or fork has returned, no thread may go on writing through an old translation. */
void shootdown(void)
{
    pthread_t writers[3];
    counters = map(PAGE, MAP_PRIVATE);
    for (int index = 0; index < 3; index++)
        CHECK(pthread_create(&writers[index], NULL, keep_counting, counters) == 0);
    for (int round = 0; round < 20; round++) {
        const long before = *counters;
        while (*counters == before)
            sched_yield();
        const pid_t child = round % 2 ? fork() : -1;
        if (child < 0)
            CHECK(mprotect(counters, PAGE, PROT_READ) == 0);
        if (child <= 0) {
            const long frozen = *counters;
            usleep(2000);
            CHECK(*counters == frozen);
        }
        if (child == 0)
            _exit(0);
        CHECK(child > 0 ? status_of(child) == 0 : mprotect(counters, PAGE, PROT_READ | PROT_WRITE) == 0);
    }
    is_done = 1;
    for (int index = 0; index < 3; index++)
        CHECK(pthread_join(writers[index], NULL) == 0);
}
