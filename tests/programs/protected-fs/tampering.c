/* The host changes a file between uses, and during one. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "files.h"

static void poke(const char *path, off_t offset, const void *data, size_t size)
{
    int fd = open(path, O_WRONLY);
    CHECK(fd >= 0 && pwrite(fd, data, size, offset) == (ssize_t)size && !close(fd));
}

static void change_every_byte(size_t stride)
{
    bytes_t content = pattern(NODE + 100, 1);
    store("bytes", content);
    bytes_t raw = load_raw("bytes");
    CHECK(!memmem(raw.data, raw.size, content.data, 16));
    for (size_t i = 0; i < raw.size; i += stride) {
        poke("bytes", i, &(uint8_t){raw.data[i] ^ 1 << i % 8}, 1);
        int expected = i < 8    ? SGX_ERROR_FILE_NOT_SGX_FILE
                       : i < 12 ? ENOTSUP
                       : i < 14 ? EINVAL
                                : SGX_ERROR_MAC_MISMATCH;
        CHECK_EQUAL(compare("bytes", content), expected);
        poke("bytes", i, raw.data + i, 1);
    }
    for (size_t size = 0; size <= raw.size + NODE; size += NODE / 2) {
        store_raw("bytes", (bytes_t){raw.data, size});
        CHECK(size == raw.size ? !compare("bytes", content) : compare("bytes", content) > 0);
    }
    store_raw("renamed", raw);
    CHECK_EQUAL(compare("renamed", content), SGX_ERROR_FILE_NAME_MISMATCH);
}

static void move_and_replay_nodes(size_t stride)
{
    /* Every data node holds the same, so only its place and its age tell them apart. */
    bytes_t content = {calloc(100, NODE), 100 * NODE};
    store("nodes", content);
    bytes_t old = load_raw("nodes");
    uint64_t file = must_open("nodes", "r+");
    CHECK(write_bytes(file, content.data, content.size) == content.size && !query(file, CLOSE));
    bytes_t raw = load_raw("nodes");

    for (size_t at = 0; at < raw.size; at += NODE * stride) {
        const uint8_t *forgeries[] = {old.data + at, raw.data + (at + NODE) % raw.size,
                                      content.data};
        for (int i = 0; i < 3; i++) {
            poke("nodes", at, forgeries[i], NODE);
            CHECK(compare("nodes", content) > 0);
        }
        poke("nodes", at, raw.data + at, NODE);
    }
    CHECK_EQUAL(compare("nodes", content), 0);

    /* While it is open, even the whole of an older version is refused, and the stream stays so. */
    uint8_t byte;
    file = must_open("nodes", "r+");
    poke("nodes", 0, old.data, old.size);
    CHECK(!read_bytes(file, &byte, 1) && query(file, ERROR) == SGX_ERROR_MAC_MISMATCH);
    poke("nodes", 0, raw.data, raw.size);
    CHECK(query(file, CLEAR_ERROR) && !write_bytes(file, &byte, 1) && query(file, TELL) == -1);
    CHECK(query(file, ERROR) == SGX_ERROR_FILE_BAD_STATUS && query(file, CLOSE) == 1);
}

void check_tampering(size_t stride)
{
    change_every_byte(stride);
    move_and_replay_nodes(stride);
}
