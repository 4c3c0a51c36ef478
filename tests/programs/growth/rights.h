/* Finding out what a page allows, by trying. */
#pragma once

/* What a page must start with if it may be executable: `inc %edx; jmp *%rax`. */
#define RIGHTS_PROBE "\xff\xc2\xff\xe0"

/* Comes before the next two. */
void catch_refusals(void);
int can_write(char *page);
/* A set of SGX_PROT_ bits. */
int rights_of(char *page);
