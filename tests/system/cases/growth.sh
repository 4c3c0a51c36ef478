#!/bin/sh
# suites: full modes
# Heap, stacks and threads grow on demand. A host that refuses or lies can only deny service.
set -eu
. "$TEST_LIB"

# Mode P has the buffer, and so does mode HU on request.
if [ "$TEST_MODE" = hu ]; then export MOTTE_HOST_MEMORY=buffer; fi
growth/app
