#!/bin/sh
# suites: core
# Each mode is what it says, and an enclave that misbehaves in it only ends its own call.
exec ./hostile-enclaves
