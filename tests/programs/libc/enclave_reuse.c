/* malloc keeps freed blocks for reuse, which must neither mix them up nor cost any room. */
#include "enclave_check.h"
#include "libc_t.h"
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { HEAP = 1 << 20, PAGE = 4096, BLOCKS = 600 };

/* No header has it. */
struct mallinfo {
    size_t arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks, uordblks, fordblks, keepcost;
} mallinfo(void);

static unsigned char *volatile blocks[BLOCKS];

static int holds(const unsigned char *bytes, size_t n, unsigned char value)
{
    return n == 0 || (bytes[0] == value && !memcmp(bytes, bytes + 1, n - 1));
}

static void blocks_keep_their_content(void)
{
    enum { SLOTS = 48 };
    size_t sizes[SLOTS] = {0};
    const size_t used = mallinfo().uordblks;
    uint64_t state = 1;
    for (int step = 0; step < 20000; step++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        const size_t slot = (state >> 56) % SLOTS, size = (state >> 32) % (state >> 28 & 1 ? 100 : 2200);
        CHECK(holds(blocks[slot], sizes[slot], slot));
        if ((state >> 24) % 4 == 0) {
            blocks[slot] = realloc(blocks[slot], size);
            CHECK(holds(blocks[slot], size < sizes[slot] ? size : sizes[slot], slot));
        } else {
            free(blocks[slot]);
            blocks[slot] = step % 3 == 0 ? malloc(size) : step % 3 == 1 ? memalign(64, size) : calloc(size, 1);
            CHECK(step % 3 != 1 || (size_t)blocks[slot] % 64 == 0);
            CHECK(step % 3 != 2 || holds(blocks[slot], size, 0));
        }
        CHECK(blocks[slot] && (size_t)blocks[slot] % 16 == 0);
        memset(blocks[slot], slot, sizes[slot] = size);
    }
    for (size_t slot = 0; slot < SLOTS; slot++)
        free(blocks[slot]);
    CHECK(mallinfo().uordblks == used);
}

/* Leaves a freed small block behind blocks[0], in the middle of the heap. */
static void split_the_heap(void)
{
    blocks[0] = malloc(HEAP / 2);
    blocks[1] = malloc(100);
    CHECK(blocks[0] && blocks[1] > blocks[0]);
    free(blocks[1]);
}

static void kept_blocks_make_way(void)
{
    split_the_heap();
    blocks[1] = realloc(blocks[0], HEAP - 2 * PAGE);
    CHECK(blocks[1] == blocks[0]);
    free(blocks[1]);

    /* This one fits only with the small block's room. */
    size_t most = HEAP / 2;
    blocks[0] = malloc(HEAP / 2);
    while (!(blocks[1] = malloc(most)))
        most -= 16;
    free(blocks[1]);
    free(blocks[0]);
    split_the_heap();
    CHECK((blocks[1] = malloc(most)) != NULL);
    free(blocks[1]);
    free(blocks[0]);
}

static void a_kept_block_strands_no_room(void)
{
    blocks[0] = malloc(HEAP / 10);
    blocks[1] = malloc(5000);
    blocks[2] = malloc(2000);
    CHECK(blocks[2] > blocks[1] && blocks[1] > blocks[0]);
    for (int index = 0; index < 3; index++)
        free(blocks[index]);
    blocks[0] = malloc(HEAP / 2);
    blocks[1] = malloc(HEAP / 2 - HEAP / 20);
    CHECK(blocks[0] && blocks[1]);
    free(blocks[0]);
    free(blocks[1]);
}

/* Or else the heap could not shrink. */
static void many_frees_leave_nothing_kept(int is_backwards)
{
    for (size_t index = 0; index < BLOCKS; index++)
        blocks[index] = malloc(1000);
    for (size_t index = 0; index < BLOCKS; index++)
        free(blocks[is_backwards ? BLOCKS - 1 - index : index]);
    blocks[1] = malloc((BLOCKS + 1) * 1024);
    CHECK(blocks[1] == blocks[0]);
    free(blocks[1]);
}

void test_reuse(void)
{
    blocks_keep_their_content();
    kept_blocks_make_way();
    a_kept_block_strands_no_room();
    many_frees_leave_nothing_kept(0);
    many_frees_leave_nothing_kept(1);
}
