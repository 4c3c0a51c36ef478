#!/bin/sh
# suites: full modes
# Forks, the application's own signal handlers, and files that cannot be loaded.
exec process/app
