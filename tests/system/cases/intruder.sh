#!/bin/sh
# suites: core modes
# A host that enters out of turn, lies about its memory or makes up an exception gains nothing.
exec intruder/app
