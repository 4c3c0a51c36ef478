/* The host's half of sgx_tprotected_fs.edl: locked files of nodes, with atomic commits. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "journal.h"
#include "sgx_error.h"

/* Writes wait in a batch, so that one sync of the journal covers many. */
#define BATCH_NODES 256

typedef struct file {
    struct file *next;
    int fd; /* also the enclave's handle */
    char *path, *journal_path;
    journal_t journal;
    /* After a failed sync the kernel may have dropped the data, so no retry can be believed. */
    int sync_error;
    size_t waiting;
    uint64_t numbers[BATCH_NODES];
    uint8_t (*nodes)[NODE_SIZE];
} file_t;

/* The lock guards the list. The enclave makes one call at a time on each file. */
static file_t *open_files;
static pthread_mutex_t open_files_lock = PTHREAD_MUTEX_INITIALIZER;

static file_t *look_up(int32_t handle, bool unlist)
{
    pthread_mutex_lock(&open_files_lock);
    file_t **link = &open_files;
    while (*link && (*link)->fd != handle)
        link = &(*link)->next;
    file_t *file = *link;
    if (file && unlist)
        *link = file->next;
    pthread_mutex_unlock(&open_files_lock);
    return file;
}

static void release(file_t *file)
{
    if (file->fd >= 0)
        close(file->fd);
    free(file->path);
    free(file->journal_path);
    free(file->journal.saved);
    free(file->nodes);
    free(file);
}

/* The path is made absolute, since the application may change its folder while the file is open. */
static int new_file(const char *path, file_t **result)
{
    if (!path)
        return EINVAL;
    char *folder = path[0] == '/' ? strdup("") : getcwd(NULL, 0);
    if (!folder)
        return errno;
    file_t *file = calloc(1, sizeof *file);
    if (file) {
        file->fd = file->journal.fd = -1;
        if (!(file->path = realpath(path, NULL)) &&
            asprintf(&file->path, "%s/%s", folder, path) < 0)
            file->path = NULL;
        if (!file->path || asprintf(&file->journal_path, "%s_recovery", file->path) < 0) {
            file->journal_path = NULL;
            release(file);
            file = NULL;
        }
    }
    free(folder);
    *result = file;
    return file ? 0 : ENOMEM;
}

static int32_t hand_over(file_t *file, int error)
{
    if (error) {
        release(file);
        return -error;
    }
    pthread_mutex_lock(&open_files_lock);
    file->next = open_files;
    open_files = file;
    pthread_mutex_unlock(&open_files_lock);
    return file->fd;
}

static bool is_still_at(int fd, const char *path)
{
    struct stat opened, named;
    return !fstat(fd, &opened) && !stat(path, &named) && opened.st_dev == named.st_dev &&
           opened.st_ino == named.st_ino;
}

static int open_locked(const char *path, int flags, int *fd)
{
    if ((*fd = open(path, flags | O_CLOEXEC, 0666)) < 0)
        return errno;
    if (flock(*fd, ((flags & O_ACCMODE) == O_RDONLY ? LOCK_SH : LOCK_EX) | LOCK_NB))
        return errno;
    return is_still_at(*fd, path) ? 0 : EWOULDBLOCK; /* replaced while we took the lock */
}

int32_t u_sgxprotectedfs_open(const char *path, uint8_t writable, uint64_t *size)
{
    file_t *file;
    int error = size ? new_file(path, &file) : EINVAL;
    if (error)
        return -error;
    error = open_locked(file->path, writable ? O_RDWR : O_RDONLY, &file->fd);
    /* Holding either lock shows that the journal's writer is gone. */
    if (!error && motte_journal_recover(file->journal_path, file->path))
        error = SGX_ERROR_FILE_RECOVERY_NEEDED;
    struct stat status;
    if (!error && fstat(file->fd, &status))
        error = errno;
    if (!error)
        *size = status.st_size;
    return hand_over(file, error);
}

/* The new file is prepared under the journal's name, where any opener knows to remove it. */
static int replace(file_t *file, const uint8_t *header, bool holds_old_file)
{
    int error = open_locked(file->journal_path, O_RDWR | O_CREAT | O_NOFOLLOW, &file->fd);
    if (!error && !holds_old_file && !access(file->path, F_OK))
        error = EWOULDBLOCK; /* another creator was quicker */
    if (error || (error = motte_write_at(file->fd, header, NODE_SIZE, 0)))
        return error;
    if (ftruncate(file->fd, NODE_SIZE) || fdatasync(file->fd) ||
        rename(file->journal_path, file->path))
        return errno;
    return motte_sync_folder_of(file->path);
}

int32_t u_sgxprotectedfs_create(const char *path, const uint8_t *header)
{
    file_t *file;
    int error = header ? new_file(path, &file) : EINVAL;
    if (error)
        return -error;
    /* An old file must be out of use, and stays whole until the new one takes its place. */
    int old;
    error = open_locked(file->path, O_RDWR, &old);
    if (!error)
        error = motte_journal_recover(file->journal_path, file->path);
    if (!error || error == ENOENT)
        error = replace(file, header, old >= 0);
    if (old >= 0)
        close(old);
    return hand_over(file, error);
}

int32_t u_sgxprotectedfs_read(int32_t handle, uint64_t number, uint8_t *node)
{
    file_t *file = look_up(handle, false);
    if (!file || !node)
        return EINVAL;
    for (size_t i = file->waiting; i--;)
        if (file->numbers[i] == number) {
            memcpy(node, file->nodes[i], NODE_SIZE);
            return 0;
        }
    int error = motte_read_at(file->fd, node, NODE_SIZE, number * NODE_SIZE);
    return error == ENODATA ? EIO : error;
}

/* The batch is kept if this fails, so that it can be retried. */
static int write_batch(file_t *file)
{
    int error = file->sync_error;
    for (size_t i = 0; !error && i < file->waiting; i++)
        error = motte_journal_save(&file->journal, file->journal_path, file->fd, file->numbers[i]);
    if (!error)
        error = file->sync_error = motte_journal_sync(&file->journal);
    for (size_t i = 0; !error && i < file->waiting; i++)
        error = motte_write_at(file->fd, file->nodes[i], NODE_SIZE, file->numbers[i] * NODE_SIZE);
    if (!error)
        file->waiting = 0;
    return error;
}

static int add_to_batch(file_t *file, uint64_t number, const uint8_t *node)
{
    if (!file || !node)
        return EINVAL;
    if (!file->nodes && !(file->nodes = malloc(BATCH_NODES * NODE_SIZE)))
        return ENOMEM;
    int error = file->waiting == BATCH_NODES ? write_batch(file) : 0;
    if (!error) {
        file->numbers[file->waiting] = number;
        memcpy(file->nodes[file->waiting++], node, NODE_SIZE);
    }
    return error;
}

int32_t u_sgxprotectedfs_write(int32_t handle, uint64_t number, const uint8_t *node)
{
    return add_to_batch(look_up(handle, false), number, node);
}

int32_t u_sgxprotectedfs_commit(int32_t handle, const uint8_t *header)
{
    file_t *file = look_up(handle, false);
    int error = add_to_batch(file, 0, header);
    if (error || (error = write_batch(file)))
        return error;
    if (fdatasync(file->fd))
        return file->sync_error = errno;
    return motte_journal_commit(&file->journal);
}

int32_t u_sgxprotectedfs_close(int32_t handle)
{
    file_t *file = look_up(handle, true);
    if (!file)
        return EINVAL;
    int error = 0;
    if (file->journal.fd >= 0) {
        /* If the file was removed meanwhile, both names may be another file's by now. */
        if (is_still_at(file->journal.fd, file->journal_path))
            error = motte_journal_recover(file->journal_path, file->path);
        close(file->journal.fd);
    }
    release(file);
    return error;
}

int32_t u_sgxprotectedfs_remove(const char *path)
{
    file_t *file;
    int error = new_file(path, &file);
    if (error)
        return error;
    error = unlink(path) ? errno : 0;
    /* Removing a symbolic link leaves the file, which still needs its journal. */
    if (!error && access(file->path, F_OK))
        unlink(file->journal_path);
    release(file);
    return error;
}
