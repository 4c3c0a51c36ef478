/* Small blocks that were freed wait here for the next request of their size, which saves dlmalloc
 * from merging and splitting them. To dlmalloc they are still allocated. For heap.c, which holds
 * its lock around each function. */
#ifndef KEPT_BLOCKS_H
#define KEPT_BLOCKS_H

enum {
    LARGEST_KEPT_CHUNK = 2048,
    MOST_OF_A_SIZE = 7,
    /* A kept block can hold up the heap's shrinking. So after this many freed bytes all go back,
     * and none is kept until something is allocated again. */
    KEEPING_PERIOD = 256 << 10,
    /* A block of this size is placed as if none were kept, or it could strand much of the heap. */
    LARGE_REQUEST = 32 << 10,
};

/* No pointer lies in a freed block, where a stale write could change it. */
static struct shelf {
    size_t count;
    mchunkptr chunks[MOST_OF_A_SIZE];
} shelves[LARGEST_KEPT_CHUNK / MALLOC_ALIGNMENT + 1];
/* Nothing is kept unless this is from 1 to KEEPING_PERIOD. */
static size_t freed_bytes;

static inline void *take_from(struct shelf *shelf, size_t chunk_size)
{
    const mchunkptr chunk = shelf->chunks[--shelf->count];
    mark_inuse_foot(gm, chunk, chunk_size);
    return chunk2mem(chunk);
}

static inline void *take_kept_block(size_t size)
{
    if (size > LARGEST_KEPT_CHUNK - CHUNK_OVERHEAD)
        return NULL;
    const size_t chunk_size = request2size(size);
    struct shelf *shelf = &shelves[chunk_size / MALLOC_ALIGNMENT];
    return shelf->count ? take_from(shelf, chunk_size) : NULL;
}

__attribute__((noinline)) static void return_kept_blocks(void)
{
    if (freed_bytes == 0 || freed_bytes > KEEPING_PERIOD)
        return;
    for (size_t size = MIN_CHUNK_SIZE; size <= LARGEST_KEPT_CHUNK; size += MALLOC_ALIGNMENT) {
        for (struct shelf *shelf = &shelves[size / MALLOC_ALIGNMENT]; shelf->count;)
            dlfree(take_from(shelf, size));
    }
}

static inline bool keep(mchunkptr chunk)
{
    const size_t size = chunksize(chunk), freed = freed_bytes + size;
    if (freed > KEEPING_PERIOD)
        return_kept_blocks();
    freed_bytes = freed;
    if (freed > KEEPING_PERIOD || size > LARGEST_KEPT_CHUNK)
        return false;
    struct shelf *shelf = &shelves[size / MALLOC_ALIGNMENT];
    if (shelf->count == MOST_OF_A_SIZE)
        return false;
    /* Without its secret word the chunk cannot be freed again. */
    chunk_plus_offset(chunk, size)->prev_foot = 0;
    shelf->chunks[shelf->count++] = chunk;
    return true;
}

static inline void resume_keeping(void)
{
    if (freed_bytes > KEEPING_PERIOD)
        freed_bytes = 0;
}

#endif
