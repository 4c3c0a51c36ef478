#!/bin/sh
# suites: core modes
# ECALLs, OCALLs, nested and private calls, and two enclaves that call each other.
exec calls/app
