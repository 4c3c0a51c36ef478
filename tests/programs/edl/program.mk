edl.in_simulation := ./app >/dev/null && MOTTE_HOST_MEMORY=buffer ./app 2>&1 | grep -q "works with buffer"
