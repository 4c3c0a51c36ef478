/* Changes a few files on the volume, and keeps a model of them.
 *
 * Each sector is zeros, or follows from its place and a random tag. A sector that this boot has written or
 * read must keep its tag. One that it has not, or that a failed call may have changed, can have any: the host
 * may bring back an earlier state of the whole volume. */
#include <dirent.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

#include "parts.h"

enum { FILES = 3, SECTORS = 1200, SECTOR = 1024, WORDS = SECTOR / 8, MOST_SECTORS = MOST_BYTES / SECTOR, NAMES = 200 };

static struct {
    bool is_known;
    uint64_t tag;
} model[FILES][SECTORS];
static size_t number, first;

static uint64_t word_of(uint64_t tag, size_t sector, size_t index)
{
    return tag == 0 || index == 0 ? tag : mix(tag + (number * SECTORS + sector) * WORDS + index);
}

static void note(size_t from, size_t to, bool is_known, uint64_t tag)
{
    for (size_t sector = from; sector < to; sector++)
        model[number][sector].is_known = is_known, model[number][sector].tag = tag;
}

static void check_sector(size_t sector, const uint64_t *words)
{
    bool holds = !model[number][sector].is_known || model[number][sector].tag == words[0];
    for (size_t index = 0; index < WORDS; index++)
        holds &= words[index] == word_of(words[0], sector, index);
    if (!holds)
        found("volume", "sector %zu of file %zu is not what was written", sector, number);
    note(sector, sector + 1, true, words[0]);
}

static void make_sector(uint64_t *words, size_t sector, uint64_t tag)
{
    for (size_t index = 0; index < WORDS; index++)
        words[index] = word_of(tag, sector, index);
}

static void read_sectors(int file, size_t count)
{
    char *const bytes = guarded(count * SECTOR);
    const ssize_t length = received(pread(file, bytes, count * SECTOR, first * SECTOR));
    if (length == 0)
        check_sector(first, (uint64_t[WORDS]){0});
    for (ssize_t index = 0; index < length / SECTOR; index++)
        check_sector(first + index, (uint64_t *)(bytes + index * SECTOR));
}

static void write_sectors(int file, size_t count)
{
    const uint64_t tag = random_word();
    char *const bytes = guarded(count * SECTOR);
    for (size_t index = 0; index < count; index++)
        make_sector((uint64_t *)(bytes + index * SECTOR), first + index, tag);
    const ssize_t length = received(pwrite(file, bytes, count * SECTOR, first * SECTOR));
    note(first, first + count, length == (ssize_t)(count * SECTOR), tag + is_control("volume"));
}

static void check_mapped(char *page)
{
    check_sector(first, (uint64_t *)(page + first * SECTOR % PAGE));
}

static void use_file(int file)
{
    first = below(ONE_OF(20, 100, SECTORS - MOST_SECTORS));
    const size_t count = 1 + below(ONE_OF(2, 8, MOST_SECTORS));
    switch (below(16)) {
    case 0 ... 4:
        write_sectors(file, count);
        break;
    case 5:
        note(first, SECTORS, checked(ftruncate(file, first * SECTOR)) == 0, 0);
        break;
    case 6:
        note(first, first + count, checked(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, first * SECTOR, count * SECTOR)) == 0, 0);
        break;
    case 7 ... 8:
        checked(one_in(4) ? syncfs(file) : one_in(2) ? fsync(file) : fdatasync(file));
        posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
        break;
    case 9: {
        const uint64_t value[] = {number, mix(number)};
        const ssize_t length = received(fgetxattr(file, "user.a", guarded(100), 100));
        if (length >= 0 && length != sizeof value)
            found("volume", "an attribute has changed");
        checked(fsetxattr(file, "user.a", value, sizeof value, 0));
        break;
    }
    case 10: {
        char *const page = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, file, first * SECTOR & -PAGE);
        if (page != MAP_FAILED)
            try_mapping(check_mapped, page), munmap(page, PAGE);
        break;
    }
    default:
        read_sectors(file, count);
    }
}

/* Each is a symbolic link to its own name, or an empty folder. */
static void use_names(void)
{
    char path[100], *const target = guarded(100);
    sprintf(path, "/volume/names/%060lu", below(NAMES));
    mkdir("/volume/names", 0777);
    const ssize_t length = received(readlink(path, target, 100));
    if (length >= 0 && (length != (ssize_t)strlen(path) || memcmp(target, path, length) != 0))
        found("volume", "a link has changed");
    checked(one_in(4) ? remove(path) : one_in(4) ? mkdir(path, 0777) : symlink(path, path));
    DIR *const folder = one_in(8) ? opendir("/volume/names") : NULL;
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        if (entry->d_name[0] != '.' && (strspn(entry->d_name, "0123456789") != 60 || atoi(entry->d_name) >= NAMES))
            found("volume", "it has a name that nobody gave");
    if (folder)
        closedir(folder);
    statfs("/volume", &(struct statfs){0});
}

void use_volume(void)
{
    char path[20];
    sprintf(path, "/volume/%zu", number = below(FILES));
    if (one_in(5)) {
        use_names();
    } else if (one_in(40)) {
        /* Nothing may be left of it. */
        note(0, SECTORS, checked(unlink(path)) == 0, 0);
    } else {
        const int file = checked(open(path, O_RDWR | O_CREAT, 0600));
        if (file >= 0)
            use_file(file), close(file);
    }
}
