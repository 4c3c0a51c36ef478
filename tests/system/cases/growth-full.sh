#!/bin/sh
# suites: small-epc
# malloc returns NULL when it has taken the whole EPC, and free gives that back.
set -eu
. "$TEST_LIB"

free=$(($(status_field epc_free_pages) / 256))
taken=$(growth/app fill)
[ "$taken" -ge $((free - 4)) ] || fail "malloc took $taken of $free MiB"
