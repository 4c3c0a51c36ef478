/* Threads compute in the host's memory while Linux takes its pages away in every way it has. */
#include <pthread.h>
#include <sys/mman.h>

#include "harness.h"
#include "restless-memory_u.h"

enum { REPEATS = 3, POLL_MICROSECONDS = 5000 };
enum { READ_WRITE = PROT_READ | PROT_WRITE, MOVE = MREMAP_MAYMOVE | MREMAP_FIXED };

/* Far from other mappings, so that none fills the hole while the pages are away. */
static char *const HOME = (char *)0x2000000000, *const AWAY = (char *)0x3000000000;

static sgx_enclave_id_t enclave;
/* Shared with forked children. */
static struct job *job;
static size_t size;

static void *work(void *thread)
{
    CHECK_OK(compute(enclave, job, (intptr_t)thread));
    return NULL;
}

static void *new_pages(void *address, size_t length, int flags)
{
    void *pages = mmap(address, length, READ_WRITE, MAP_ANONYMOUS | flags, -1, 0);
    CHECK(pages != MAP_FAILED);
    return pages;
}

/* Until each thread has used every page. */
static void await_round(void)
{
    const struct job before = *job;
    for (int thread = 0; thread < THREADS; thread++)
        while (job->rounds[thread] < before.rounds[thread] + 2)
            usleep(POLL_MICROSECONDS);
}

static void await_refusal(void)
{
    for (const uint64_t before = job->refusals; job->refusals == before;)
        usleep(POLL_MICROSECONDS);
}

static void check_unchanged_by_a_round(const void *pages)
{
    void *copy = memcpy(malloc(size), pages, size);
    await_round();
    CHECK(memcmp(copy, pages, size) == 0);
    free(copy);
}

static void unmap_and_map_other_frames(void)
{
    CHECK(mremap(HOME, size, size, MOVE, AWAY) == AWAY);
    void *fresh = memcpy(new_pages(NULL, size, MAP_PRIVATE), AWAY, size);
    await_refusal();
    CHECK(mremap(fresh, size, size, MOVE, HOME) == HOME);
    check_unchanged_by_a_round(AWAY);
    CHECK(munmap(AWAY, size) == 0);
}

static void protect_from_writes(void)
{
    CHECK(mprotect(HOME, size, PROT_READ) == 0);
    void *copy = memcpy(malloc(size), HOME, size);
    for (const uint64_t before = job->refusals; job->refusals == before;) {
        usleep(POLL_MICROSECONDS);
        CHECK(memcmp(copy, HOME, size) == 0);
    }
    CHECK(mprotect(HOME, size, READ_WRITE) == 0);
    free(copy);
}

static void keep_snapshot(void)
{
    check_unchanged_by_a_round(HOME);
}

static void copy_on_write(void)
{
    CHECK_EQUAL(in_child(keep_snapshot), 0);
}

/* The pages that Linux has read back from its swap device. */
static unsigned long swapped_in(void)
{
    char line[128];
    unsigned long count;
    FILE *file = fopen("/proc/vmstat", "r");
    do
        CHECK(file && fgets(line, sizeof line, file));
    while (sscanf(line, "pswpin %lu", &count) != 1);
    fclose(file);
    return count;
}

/* Linux may decline, or a thread may want a page back before it has left. */
static void swap(void)
{
    const unsigned long wanted = swapped_in() + job->page_count;
    while (swapped_in() < wanted) {
        CHECK(madvise(HOME, size, MADV_PAGEOUT) == 0);
        await_round();
    }
}

static void check_result(int thread)
{
    for (int page = 0; page < job->page_count; page++) {
        uint64_t word = 0;
        for (uint64_t round = job->rounds[thread]; round > 0; round--)
            word = advance(word, page, thread);
        CHECK_EQUAL(job->pages[page].words[thread], word);
    }
}

static void run(int page_count)
{
    /* The first shows a stale translation without letting it write to a freed page. */
    void (*const deeds[])(void) = {protect_from_writes, swap, unmap_and_map_other_frames, copy_on_write};
    const unsigned long swapped_before = swapped_in();
    pthread_t threads[THREADS];

    size = page_count * sizeof(struct page);
    *job = (struct job){.pages = new_pages(HOME, size, MAP_PRIVATE | MAP_FIXED_NOREPLACE), .page_count = page_count};
    for (intptr_t thread = 0; thread < THREADS; thread++)
        CHECK(pthread_create(&threads[thread], NULL, work, (void *)thread) == 0);
    for (int repeat = 0; repeat < REPEATS; repeat++)
        for (size_t deed = 0; deed < sizeof deeds / sizeof *deeds; deed++) {
            await_round();
            deeds[deed]();
        }
    job->is_over = 1;
    for (int thread = 0; thread < THREADS; thread++) {
        CHECK(pthread_join(threads[thread], NULL) == 0);
        check_result(thread);
    }
    dprintf(1, "%d pages: %lu read back from swap, %lu accesses refused\n", page_count,
            swapped_in() - swapped_before, job->refusals);
    CHECK(munmap(HOME, size) == 0);
}

int main(void)
{
    enclave = load_enclave("enclave.signed.so");
    job = new_pages(NULL, sizeof *job, MAP_SHARED);
    /* Fewer pages than the monitor keeps mapped across an exit, and more. */
    run(4);
    run(16);
    CHECK_OK(sgx_destroy_enclave(enclave));
    return 0;
}
