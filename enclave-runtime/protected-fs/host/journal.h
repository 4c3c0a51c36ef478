/* The undo journal, which makes a commit to a protected file atomic.
 *
 * Before a node is overwritten its old content is safe in the journal. Emptying the journal is
 * the commit. Whoever next opens a file whose journal is not empty puts those nodes back.
 * Functions return 0 or an errno value. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#pragma GCC visibility push(hidden)

#define NODE_SIZE 4096

typedef struct {
    int fd;          /* -1 until the first change */
    off_t size;      /* 0 between transactions */
    off_t safe_size; /* how much of that is on the disk */
    uint64_t old_nodes;
    uint8_t *saved; /* a bit for each of the old nodes */
} journal_t;

/* Notes node `number` of `file`, starting a transaction if none runs. */
int motte_journal_save(journal_t *journal, const char *path, int file, uint64_t number);
/* After this, the saved nodes may be overwritten. */
int motte_journal_sync(journal_t *journal);
int motte_journal_commit(journal_t *journal);
/* Undoes what the journal at `path` holds, if there is one, and removes it. */
int motte_journal_recover(const char *path, const char *file_path);

int motte_read_at(int fd, void *data, size_t size, off_t offset);
int motte_write_at(int fd, const void *data, size_t size, off_t offset);
/* Makes the creation or renaming of `path` survive a power cut. */
int motte_sync_folder_of(const char *path);

#pragma GCC visibility pop
