#!/bin/sh
# suites: full modes
# Linux's watchpoints and single steps work, and see nothing of a production enclave.
exec observer/app
