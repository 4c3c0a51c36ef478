#!/bin/sh
# suites: full modes
# The monitor's reports and keys: who can verify a report, who can unseal, and local attestation.
set -eu

sealing/app 97
