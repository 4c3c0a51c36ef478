#!/bin/sh
# suites: full
# The remote key exchange, with the monitor's quote in message 3.
exec key-exchange/app
