#!/bin/sh
# suites: full modes
exec threads/app
