#!/bin/sh
# Usage: web.sh PORT FILE
# Fetches FILE, which the web server on that port has as /large. The output is the same for any.
set -eu
url=http://127.0.0.1:$1
until wget -q -O - "$url/small" 2>/dev/null; do sleep 0.2; done
wget -q -O - "$url/large" | cmp - "$2"
wget -q -O - "$url/absent" 2>&1 || true
ab -q -n 100 -c 10 "$url/small" | grep -e '^Complete' -e '^Failed' -e '^HTML'
ab -q -k -n 20 -c 4 "$url/large" | grep -e '^Complete' -e '^Failed' -e '^HTML'
