#!/bin/sh
# suites: core
# A P-enclave's own page tables, fault handlers and ring 3, which gets no secret and no key.
set -eu

privileged/app
privileged/app unavailable
