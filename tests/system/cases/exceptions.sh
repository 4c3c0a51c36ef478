#!/bin/sh
# suites: core modes
# Exception handlers, and the report when an enclave crashes.
exec exceptions/app
