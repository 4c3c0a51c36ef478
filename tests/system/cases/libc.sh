#!/bin/sh
# suites: full modes
exec libc/app
