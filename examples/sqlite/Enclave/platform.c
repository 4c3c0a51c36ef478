/* What SQLite needs of an operating system: random bytes and the time. There are no files. */
#include "Enclave_t.h"
#include "sgx_trts.h"
#include "sqlite3.h"

/* 1970-01-01 as a Julian day number, in milliseconds. */
#define UNIX_EPOCH 210866760000000

static int resolve_path(sqlite3_vfs *vfs, const char *name, int size, char *path)
{
    (void)vfs;
    sqlite3_snprintf(size, path, "%s", name);
    return SQLITE_OK;
}

static int open_file(sqlite3_vfs *vfs, const char *name, sqlite3_file *file, int flags, int *used)
{
    (void)vfs, (void)name, (void)flags, (void)used;
    file->pMethods = NULL;
    return SQLITE_CANTOPEN;
}

/* SQLite would ignore a failure, and go on with a seed that anyone can guess. */
static int random_bytes(sqlite3_vfs *vfs, int size, char *bytes)
{
    (void)vfs;
    if (sgx_read_rand((unsigned char *)bytes, (size_t)size) != SGX_SUCCESS)
        abort();
    return size;
}

/* The host chooses this value, so nothing that matters may depend on it. */
static int current_time(sqlite3_vfs *vfs, sqlite3_int64 *julian_milliseconds)
{
    int64_t now;

    (void)vfs;
    if (unix_milliseconds(&now) != SGX_SUCCESS ||
        __builtin_add_overflow(now, UNIX_EPOCH, julian_milliseconds))
        return SQLITE_ERROR;
    return SQLITE_OK;
}

int sqlite3_os_init(void)
{
    static sqlite3_vfs vfs = {
        .iVersion = 2,
        .szOsFile = sizeof(sqlite3_file),
        .mxPathname = 256,
        .zName = "enclave",
        .xOpen = open_file,
        .xFullPathname = resolve_path,
        .xRandomness = random_bytes,
        .xCurrentTimeInt64 = current_time,
    };

    return sqlite3_vfs_register(&vfs, 1);
}

int sqlite3_os_end(void)
{
    return SQLITE_OK;
}
