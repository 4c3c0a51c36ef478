#!/bin/sh
# suites: full modes
# An interrupted computation gives the native result, and Linux sees none of its registers.
exec secrecy/app
