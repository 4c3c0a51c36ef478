#!/bin/sh
# suites: full modes
exec cxx/app
