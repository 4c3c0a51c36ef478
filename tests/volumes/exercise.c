/* Uses the volume at /data, for tests/system/cases/run-volumes.sh. */
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/xattr.h>

#include "../linux-programs/check.h"

enum { MIB = 1 << 20, MEMORY = 16 * MIB };

static int create(const char *name, int flags)
{
    const int file = open(name, O_RDWR | O_CREAT | flags, 0644);
    CHECK(file >= 0);
    return file;
}

static char *map_file(int file, size_t size)
{
    char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(bytes != MAP_FAILED);
    return bytes;
}

static struct stat stat_of(const char *name)
{
    struct stat status;
    CHECK(lstat(name, &status) == 0);
    return status;
}

static int holds(const char *name, const char *text)
{
    char found[64] = {0};
    const int file = open(name, O_RDONLY);
    return read(file, found, sizeof found - 1) >= 0 && close(file) == 0 && !strcmp(found, text);
}

static void put(int file, const char *text)
{
    CHECK(write(file, text, strlen(text)) == (ssize_t)strlen(text));
}

/* Tells the script how far it has come, and waits for a line from it. */
static void meet(const char *word)
{
    char byte;
    CHECK(dprintf(1, "%s\n", word) > 0 && read(0, &byte, 1) == 1);
}

/* Takes all memory, so that every page of a file is written and evicted. The kernel then kills the child. */
static void exhaust_memory(void)
{
    const pid_t child = fork();
    if (!child)
        memset(map(2 * MEMORY, MAP_PRIVATE), 1, 2 * MEMORY), _exit(0);
    CHECK(status_of(child) == SIGKILL);
}

/* Random changes by calls and through a mapping, against a copy in memory. A later run only compares. */
static void random_changes(int is_later)
{
    enum { MOST = MIB, STEPS = 1500 };
    static char copy[MOST], data[MOST];
    const int file = create("random", 0);
    char *mapped = map_file(file, MOST);
    size_t size = 0;
    srandom(1);
    for (int step = 1; step <= STEPS; step++) {
        const size_t unit = random() % 2 ? PAGE : 1, start = random() % (MOST - 10 * PAGE) / unit * unit;
        const size_t length = (random() % (8 * PAGE) / unit + 1) * unit, end = start + length;
        const size_t within = start >= size ? 0 : (end < size ? end : size) - start;
        memset(data, step, length);
        switch (random() % 12) {
        case 0:
            CHECK(is_later || ftruncate(file, end) == 0);
            memset(copy + end, 0, MOST - end);
            size = end;
            break;
        case 1:
            CHECK(is_later || fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start, length) == 0);
            memset(copy + start, 0, length);
            break;
        case 2:
            CHECK(is_later || fallocate(file, 0, start, length) == 0);
            size = end > size ? end : size;
            break;
        case 3:
            CHECK(is_later || (step % 2 ? fdatasync(file) : msync(mapped, MOST, MS_SYNC)) == 0);
            break;
        case 4 ... 6:
            memcpy(is_later ? copy + start : mapped + start, data, within);
            memcpy(copy + start, data, within);
            break;
        case 7 ... 9:
            CHECK(is_later || pwrite(file, data, length, start) == (ssize_t)length);
            memcpy(copy + start, data, length);
            size = end > size ? end : size;
            break;
        default:
            CHECK(is_later || !memcmp(mapped + start, copy + start, within));
        }
        if (!is_later && step % 500 == 250)
            exhaust_memory();
        if (is_later ? step == STEPS : step % 50 == 0)
            CHECK(pread(file, data, MOST, 0) == (ssize_t)size && !memcmp(data, copy, size));
    }
}

static void fill_page(char *page, size_t index)
{
    memset(page, (int)index, PAGE);
    memcpy(page, &index, sizeof index);
}

static int is_page(const char *page, size_t index)
{
    char wanted[PAGE];
    fill_page(wanted, index);
    return !memcmp(page, wanted, PAGE);
}

/* A file that is larger than the memory. Half is written by calls, and half through a mapping. */
static void large_file(int is_later)
{
    enum { PAGES = 5 * MEMORY / 4 / PAGE };
    const int file = create("large", 0);
    char page[PAGE], *mapped = map_file(file, (size_t)PAGES * PAGE);
    CHECK(is_later || ftruncate(file, (off_t)PAGES * PAGE) == 0);
    for (size_t index = 0; !is_later && index < PAGES; index++) {
        fill_page(index < PAGES / 2 ? page : mapped + index * PAGE, index);
        CHECK(index >= PAGES / 2 || write(file, page, PAGE) == PAGE);
    }
    for (size_t index = 0; is_later && index < PAGES; index++)
        CHECK(is_page(mapped + index * PAGE, index));
    CHECK(munmap(mapped, (size_t)PAGES * PAGE) == 0);
}

static void make_names(void)
{
    const struct timespec times[] = {{1, 2}, {3, 4}};
    static char value[PAGE + 1];
    CHECK(mkdir("a", 0750) == 0 && mkdir("a/b", 0700) == 0 && mkfifo("a/fifo", 0600) == 0);
    CHECK(mknod("a/null", S_IFCHR | 0600, 0x103) == 0 && symlink("a/one", "link") == 0);
    put(create("a/one", 0), "two");
    put(create("a/two", 0), "one");
    CHECK(renameat2(AT_FDCWD, "a/one", AT_FDCWD, "a/two", RENAME_EXCHANGE) == 0);
    CHECK(rename("a/b", "b") == 0 && link("a/one", "b/one") == 0 && rmdir("b") < 0 && errno == ENOTEMPTY);
    CHECK(chown("a/two", 7, 8) == 0 && chmod("a/two", 04711) == 0 && utimensat(AT_FDCWD, "a/two", times, 0) == 0);
    CHECK(setxattr("a", "user.long", value, PAGE, 0) == 0 && setxattr("a", "user.gone", "", 0, 0) == 0);
    CHECK(setxattr("a", "user.long", value, PAGE + 1, 0) < 0 && errno == ENOSPC && removexattr("a", "user.gone") == 0);
    CHECK(link("a/one", "/tmp/one") < 0 && errno == EXDEV);

    char path[32];
    const int temporary = open(".", O_TMPFILE | O_RDWR, 0600), unlinked = create("unlinked", 0);
    put(temporary, "temporary");
    put(unlinked, "still open");
    snprintf(path, sizeof path, "/proc/self/fd/%d", temporary);
    CHECK(linkat(AT_FDCWD, path, AT_FDCWD, "named", AT_SYMLINK_FOLLOW) == 0 && close(temporary) == 0);
    CHECK(unlink("unlinked") == 0);
    exhaust_memory();
    snprintf(path, sizeof path, "/proc/self/fd/%d", unlinked);
    CHECK(holds(path, "still open"));

    /* A socket stays bound when the cached inodes go. A dirty page outlives the only name that is cached. */
    const struct sockaddr_un address = {AF_UNIX, "socket"};
    const int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(bind(listener, (void *)&address, sizeof address) == 0 && listen(listener, 1) == 0);
    CHECK(close(create("first", 0)) == 0 && link("first", "second") == 0 && syncfs(unlinked) == 0);
    exhaust_memory();
    CHECK(connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&address, sizeof address) == 0);
    const int file = create("first", 0);
    put(file, "kept");
    CHECK(close(file) == 0 && unlink("first") == 0);

    const int sparse = create("sparse", 0);
    CHECK(pwrite(sparse, "x", 1, 1L << 40) == 1 && stat_of("sparse").st_blocks == 8);
}

static void check_names(void)
{
    char text[PAGE];
    const struct stat two = stat_of("a/two");
    CHECK(two.st_mode == (S_IFREG | 04711) && two.st_uid == 7 && two.st_gid == 8);
    CHECK(two.st_mtim.tv_sec == 3 && two.st_mtim.tv_nsec == 4);
    CHECK(holds("link", "one") && holds("a/two", "two") && holds("named", "temporary") && holds("second", "kept"));
    CHECK(stat_of("b/one").st_ino == stat_of("a/one").st_ino && stat_of("a/one").st_nlink == 2);
    CHECK(stat_of("a").st_nlink == 2 && stat_of("b/..").st_ino == stat_of(".").st_ino);
    CHECK(S_ISFIFO(stat_of("a/fifo").st_mode) && stat_of("a/null").st_rdev == 0x103 && access("unlinked", 0) < 0);
    CHECK(listxattr("a", text, PAGE) == sizeof "user.long" && getxattr("a", "user.long", text, PAGE) == PAGE);
    const int sparse = create("sparse", 0);
    CHECK(lseek(sparse, 0, SEEK_HOLE) == 0 && lseek(sparse, 0, SEEK_DATA) == 1L << 40);
}

static const char *const SYNCS[] = {"timer", "sync", "syncfs", "fsync", "fdatasync", "O_SYNC", "O_DSYNC", "RWF_DSYNC", "msync"};

static int state_has_changed(void)
{
    static char last[8192], state[8192];
    const int file = open("/dev/attestation/volumes", O_RDONLY);
    CHECK(read(file, memset(state, 0, sizeof state), sizeof state - 1) > 0 && close(file) == 0);
    const int has_changed = strcmp(last, state) != 0;
    strcpy(last, state);
    return has_changed;
}

/* Writes a file for each way to make one durable, and waits to be killed. */
static void sync_in_each_way(void)
{
    state_has_changed();
    for (size_t way = 0; way < sizeof SYNCS / sizeof *SYNCS; way++) {
        const char *name = SYNCS[way];
        const int file = create(name, way == 5 ? O_SYNC : way == 6 ? O_DSYNC : 0);
        const struct iovec part = {(void *)name, strlen(name)};
        if (way == 8) {
            char *mapped = map_file(file, PAGE);
            CHECK(ftruncate(file, part.iov_len) == 0 && msync(strcpy(mapped, "first"), PAGE, MS_SYNC) == 0);
            CHECK(msync(strcpy(mapped, name), PAGE, MS_SYNC) == 0);
        } else {
            CHECK(pwritev2(file, &part, 1, 0, way == 7 ? RWF_DSYNC : 0) == (ssize_t)part.iov_len);
        }
        if (way == 1)
            sync();
        CHECK((way == 2 ? syncfs(file) : way == 3 ? fsync(file) : way == 4 ? fdatasync(file) : 0) == 0);
        while (!state_has_changed())
            CHECK(way == 0 && usleep(200000) == 0);
    }
    CHECK(mkdir("folder", 0755) == 0 && fsync(open(".", O_RDONLY)) == 0);
    meet("synced");
}

static void check_synced(void)
{
    for (size_t way = 0; way < sizeof SYNCS / sizeof *SYNCS; way++)
        CHECK(holds(SYNCS[way], SYNCS[way]));
    CHECK(S_ISDIR(stat_of("folder").st_mode));
}

static size_t append_until_full(int file, size_t most)
{
    char page[PAGE];
    size_t index = lseek(file, 0, SEEK_END) / PAGE, count = 0;
    while (count < most && (fill_page(page, index + count), write(file, page, PAGE) == PAGE))
        count++;
    CHECK(count == most || errno == ENOSPC);
    return count;
}

static void fill_disk(void)
{
    const int first = create("first", 0), file = create("pages", 0), allocated = create("allocated", 0);
    CHECK(posix_fallocate(allocated, 0, 100 * PAGE) == 0 && ftruncate(allocated, 101 * PAGE) == 0);
    meet("started");
    const size_t fitted = append_until_full(first, -1);
    CHECK(fitted > 500 && fsync(first) == 0);
    append_until_full(first, -1);
    CHECK(mkdir("more", 0755) < 0 && errno == ENOSPC);
    char *mapped = map_file(allocated, 101 * PAGE);
    memset(mapped, 1, 100 * PAGE);
    CHECK(signal_of(write_at, mapped + 100 * PAGE) == SIGBUS && fsync(allocated) == 0);
    CHECK(unlink("first") == 0 && close(first) == 0);
    const size_t refitted = append_until_full(file, -1);
    CHECK(refitted > fitted - 20);
    meet("full");
    CHECK(append_until_full(file, 500) == 500);
    printf("%zu pages\n", refitted + 500);
}

/* Each page is right, or fails both as a call and through a mapping. */
static void count_pages(void)
{
    const int file = create("pages", 0);
    const size_t size = stat_of("pages").st_size;
    char page[PAGE], *mapped = map_file(file, size);
    size_t damaged = 0;
    for (size_t index = 0; index < size / PAGE; index++) {
        if (pread(file, page, PAGE, index * PAGE) == PAGE) {
            CHECK(is_page(page, index));
        } else {
            CHECK(errno == EIO && signal_of(read_at, mapped + index * PAGE) == SIGBUS);
            damaged++;
        }
    }
    printf("%zu pages, %zu damaged\n", size / PAGE, damaged);
}

int main(int count, char **arguments)
{
    const char *job = arguments[count > 1];
    /* This one runs on the host: it limits the size of a runner's files. */
    if (!strcmp(job, "limit")) {
        const struct rlimit limit = {strtoul(arguments[3], NULL, 0), RLIM_INFINITY};
        CHECK(prlimit(atoi(arguments[2]), RLIMIT_FSIZE, &limit, NULL) == 0);
        return 0;
    }
    CHECK(chdir("/data") == 0);
    if (!strcmp(job, "write") || !strcmp(job, "compare")) {
        const int is_later = *job == 'c';
        if (!is_later)
            make_names();
        check_names();
        random_changes(is_later);
        large_file(is_later);
    } else if (!strcmp(job, "sync")) {
        sync_in_each_way();
    } else if (!strcmp(job, "check-synced")) {
        check_synced();
    } else if (!strcmp(job, "fill")) {
        fill_disk();
    } else {
        CHECK(!strcmp(job, "count"));
        count_pages();
    }
    return 0;
}
