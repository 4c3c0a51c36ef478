#!/bin/sh
# suites: full
# A hostile parser in ring 3 gets no secret and no key, and no request leaves a trace for the next.
set -eu
. "$TEST_LIB"

deep=$(head -c 30000 /dev/zero | tr '\0' '(')
expect_status 0 sandbox/app '6 * (3 + 4)' '1 +' '1/0' @s '!s' k "$deep" '!o' '@o * 100'
expect_output '^6 \* (3 + 4): 42 (reset [1-4] of 2[0-9] pages)' '^1 +: bad syntax' \
    '^1/0: stopped by a division error' '^((*: stopped by a page fault (reset 2[0-9] of' \
    '^@s: stopped by a page fault' '^!s: system call refused' '^k: stopped by a forbidden instruction'
# The same probes work on the parser's own memory, where it counts its requests: still one.
expect_output '^!o: 1 ' '^@o \* 100: 100 (reset [1-4] of'
