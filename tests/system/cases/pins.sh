#!/bin/sh
# suites: full
# No wish overrides what the signer has pinned.
exec confinement/app pins
