#include "journal.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAGIC "MOTTEJN"
#define VERSION 1

/* Where the file's header says which file it is and how often it has been committed. */
#define IDENTITY_OFFSET 16
typedef struct {
    uint64_t file_id, generation;
} identity_t;

typedef struct {
    char magic[7];
    uint8_t version;
    uint64_t old_nodes;
    identity_t identity;
} start_t;

typedef struct {
    uint64_t number;
    uint64_t node[NODE_SIZE / 8];
    uint64_t checksum;
} record_t;

int motte_read_at(int fd, void *data, size_t size, off_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(fd, (char *)data + done, size - done, offset + done);
        if (count > 0)
            done += count;
        else if (count == 0)
            return ENODATA;
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

int motte_write_at(int fd, const void *data, size_t size, off_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = pwrite(fd, (const char *)data + done, size - done, offset + done);
        if (count >= 0)
            done += count;
        else if (errno != EINTR)
            return errno;
    }
    return 0;
}

int motte_sync_folder_of(const char *path)
{
    char *copy = strdup(path);
    if (!copy)
        return ENOMEM;
    int folder = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    free(copy);
    /* Some folders cannot be listed, and some file systems cannot sync one. */
    if (folder < 0)
        return errno == EACCES ? 0 : errno;
    int error = fsync(folder) && errno != EINVAL ? errno : 0;
    close(folder);
    return error;
}

/* Finds a record that a power cut left unfinished. It is no defence against an attacker. */
static uint64_t checksum(const record_t *record)
{
    uint64_t sum = ~record->number;
    for (size_t i = 0; i < NODE_SIZE / 8; i++)
        sum = ((sum << 1 | sum >> 63) ^ record->node[i]) * 0x100000001b3;
    return sum;
}

static int append(journal_t *journal, const void *data, size_t size)
{
    int error = motte_write_at(journal->fd, data, size, journal->size);
    if (!error)
        journal->size += size;
    return error;
}

static int create_journal(journal_t *journal, const char *path, mode_t mode)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, mode);
    if (fd < 0)
        return errno;
    int error = motte_sync_folder_of(path);
    if (error)
        close(fd);
    else
        journal->fd = fd;
    return error;
}

static int begin(journal_t *journal, const char *path, int file)
{
    struct stat status;
    if (fstat(file, &status))
        return errno;
    int error = journal->fd < 0 ? create_journal(journal, path, status.st_mode & 0666) : 0;
    if (error)
        return error;

    start_t start = {MAGIC, VERSION, .old_nodes = status.st_size / NODE_SIZE};
    journal->old_nodes = start.old_nodes;
    free(journal->saved);
    journal->saved = calloc(start.old_nodes / 8 + 1, 1);
    if (!journal->saved)
        return ENOMEM;
    error = motte_read_at(file, &start.identity, sizeof start.identity, IDENTITY_OFFSET);
    return error ? error : append(journal, &start, sizeof start);
}

int motte_journal_save(journal_t *journal, const char *path, int file, uint64_t number)
{
    int error = journal->size ? 0 : begin(journal, path, file);
    if (error || number >= journal->old_nodes || journal->saved[number / 8] >> number % 8 & 1)
        return error;
    record_t record = {.number = number};
    if ((error = motte_read_at(file, record.node, NODE_SIZE, number * NODE_SIZE)))
        return error;
    record.checksum = checksum(&record);
    if ((error = append(journal, &record, sizeof record)))
        return error;
    journal->saved[number / 8] |= 1 << number % 8;
    return 0;
}

int motte_journal_sync(journal_t *journal)
{
    if (journal->safe_size != journal->size && fdatasync(journal->fd))
        return errno;
    journal->safe_size = journal->size;
    return 0;
}

int motte_journal_commit(journal_t *journal)
{
    /* Not synced: a power cut now takes the file back to the commit before, whole. */
    if (ftruncate(journal->fd, 0))
        return errno;
    journal->size = journal->safe_size = 0;
    return 0;
}

static int roll_back(int journal, const start_t *start, int file)
{
    /* A journal must not be applied to another file that took the name, a backup for one. */
    identity_t now;
    int error = motte_read_at(file, &now, sizeof now, IDENTITY_OFFSET);
    if (error)
        return error == ENODATA ? 0 : error;
    if (now.file_id != start->identity.file_id || now.generation - start->identity.generation > 1)
        return 0;

    record_t record;
    for (off_t offset = sizeof *start;; offset += sizeof record) {
        error = motte_read_at(journal, &record, sizeof record, offset);
        if (error && error != ENODATA)
            return error;
        if (error || record.number >= start->old_nodes || record.checksum != checksum(&record))
            break;
        if ((error = motte_write_at(file, record.node, NODE_SIZE, record.number * NODE_SIZE)))
            return error;
    }
    return ftruncate(file, start->old_nodes * NODE_SIZE) || fdatasync(file) ? errno : 0;
}

static int apply(int journal, const char *file_path)
{
    /* Without a whole start, the file was never touched. */
    start_t start;
    int error = motte_read_at(journal, &start, sizeof start, 0);
    if (error || memcmp(start.magic, MAGIC, sizeof start.magic))
        return error == ENODATA ? 0 : error;
    if (start.version != VERSION)
        return ENOTSUP;
    int file = open(file_path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return errno;
    error = roll_back(journal, &start, file);
    close(file);
    return error;
}

int motte_journal_recover(const char *path, const char *file_path)
{
    int journal = open(path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (journal < 0)
        return errno == ENOENT ? 0 : errno;
    int error = apply(journal, file_path);
    close(journal);
    /* If this fails, the next opener repeats the same writes. */
    if (!error)
        unlink(path);
    return error;
}
