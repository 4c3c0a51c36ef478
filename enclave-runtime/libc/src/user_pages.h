/* The state of each page of the user region. Callers hold sgx_mm's lock, and pass whole pages of
 * that region. Functions that can fail return an error number. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { PAGE = 4096 };

/* Commits those that are not committed, with their rights. Some may stay after a failure. */
int motte_pages_commit(char *start, char *end);
int motte_pages_copy(char *start, char *end, const uint8_t *data, int rights);
int motte_pages_protect(char *start, char *end, int rights);
void motte_pages_uncommit(char *start, char *end);
/* Uncommits them, and forgets their rights. */
void motte_pages_reset(char *start, char *end);

bool motte_page_is_committed(char *page);
int motte_page_rights(char *page);
