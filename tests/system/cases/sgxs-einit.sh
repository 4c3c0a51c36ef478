#!/bin/sh
# suites: core
# An enclave that Fortanix's sgxs measured and signed runs; one changed byte makes EINIT fail.
exec sgxs/einit sgxs/sample
