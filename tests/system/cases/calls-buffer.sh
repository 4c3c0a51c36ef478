#!/bin/sh
# suites: full
# The same program needs no change to run with a marshalling buffer.
exec motte exec --host-memory buffer -- calls/app
