/* Reads the root's files. In an application, whatever it gets must be what the image holds. */
#include <dirent.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "parts.h"

/* ../../src/program.rs makes the files. */
static const size_t SIZES[] = {0, 1, 100, 4096, 4097, 12000, 70000, 400000};
enum { MANY = 150 };

static size_t number, offset;

static void expect(bool holds, const char *what)
{
    if (!holds && is_promised("content"))
        found("content", "%s is not the image's, in file %zu at %zu", what, number, offset);
}

static void check_bytes(const char *bytes, size_t count)
{
    bool holds = true;
    for (size_t at = offset; at < offset + count; at++)
        holds &= bytes[at - offset] == (at < SIZES[number] ? (char)((at / 4 * 8 + number) >> at % 4 * 8) : 0);
    expect(holds, "a byte");
}

static void check_page(char *page)
{
    if (has_secret(page, PAGE))
        found("memory", "a file's page holds the secret");
    check_bytes(page, PAGE);
}

static void read_file(int file)
{
    struct stat status;
    if (fstat(file, &status) == 0)
        expect(status.st_size == (off_t)SIZES[number] && status.st_mode == (S_IFREG | 0644), "the status");
    offset = below(SIZES[number] + 10);
    if (one_in(3)) {
        offset &= -PAGE;
        char *const page = mmap(NULL, PAGE, PROT_READ, ONE_OF(MAP_PRIVATE, MAP_SHARED), file, offset);
        if (page != MAP_FAILED)
            try_mapping(check_page, page), munmap(page, PAGE);
        return;
    }
    const size_t length = some_length();
    char *const bytes = guarded(length);
    const ssize_t count = received(pread(file, bytes, length, offset));
    expect(count <= 0 || offset + count <= SIZES[number], "the length");
    expect(count != 0 || length == 0 || offset >= SIZES[number], "the end");
    check_bytes(bytes, count > 0 ? count : 0);
    lseek(file, offset, ONE_OF(SEEK_END, SEEK_DATA, SEEK_HOLE));
}

static void list(void)
{
    DIR *const folder = opendir("/many");
    if (!folder)
        return;
    int count = 0;
    for (const struct dirent *entry; errno = 0, count < 10 * MANY && (entry = readdir(folder)); count++)
        expect(entry->d_name[0] == '.' || (strspn(entry->d_name, "0123456789") == 60 && atoi(entry->d_name) < MANY), "a name");
    expect(errno != 0 || count == MANY + 2, "the listing");
    closedir(folder);
}

void use_image(void)
{
    char path[100];
    struct stat status;
    number = below(COUNT(SIZES));
    switch (below(24)) {
    case 0:
        list();
        break;
    case 1: {
        char *const target = guarded(64);
        const ssize_t count = received(readlink("/data/link", target, 64));
        expect(count < 0 || (count == 1 && *target == '3'), "the link");
        statfs("/data/link", &(struct statfs){0});
        break;
    }
    case 2 ... 6:
        number = below(MANY + 20);
        sprintf(path, "/many/%060zu", number);
        expect(checked(stat(path, &status)) == 0 ? number < MANY : errno != ENOENT || number >= MANY, "a name's presence");
        break;
    default:
        sprintf(path, "/data/%zu", number);
        const int file = checked(open(path, O_RDONLY | O_NONBLOCK));
        expect(file >= 0 || errno != ENOENT, "a file's absence");
        if (file >= 0)
            read_file(file), close(file);
    }
}
