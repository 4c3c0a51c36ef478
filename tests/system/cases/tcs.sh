#!/bin/sh
# suites: core modes
# Threads under both TCS policies, and several enclaves at once.
exec tcs/app
