#!/bin/sh
# suites: run
# timeout: 600
# Debian's servers give their clients the same under motte run as on Linux.
set -eu
. "$TEST_LIB"

servers=$(realpath ../deps/servers)/usr
export PATH="$servers/bin:$servers/sbin:$PATH" LD_LIBRARY_PATH="$servers/lib/x86_64-linux-gnu"
chmod 755 "$TMPDIR/.." "$TMPDIR"
echo hello >"$TMPDIR/small"
seq 1 50000 >"$TMPDIR/large"

# compare PORT CLIENT SERVER...
compare() {
    port=$1 client=$2
    shift 2
    for way in linux enclave; do
        if [ $way = linux ]; then "$@" & else motte run --publish "$port:$port" -- "$@" & fi >"$TMPDIR/log" 2>&1
        timeout 200 "linux-programs/$client" "$port" "$TMPDIR/large" >"$TMPDIR/$way" || fail "$1 in $way: $(cat "$TMPDIR/$way" "$TMPDIR/log")"
        kill $! 2>/dev/null || true
        wait $! || true
        rm -f "$TMPDIR/dump.rdb"
    done
    diff "$TMPDIR/linux" "$TMPDIR/enclave"
    expect_status 0 cat "$TMPDIR/enclave"
}

compare 7001 redis.sh redis-server --port 7001 --dir "$TMPDIR" --protected-mode no --enable-debug-command yes
expect_output '^300$' 'rdb_last_bgsave_status:ok' 'rdb_saves:1'

cat >"$TMPDIR/nginx.conf" <<END
daemon off; worker_processes 2; pid $TMPDIR/nginx.pid; events {}
http {
    access_log off; sendfile on;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server { listen 7002; root $TMPDIR; }
}
END
compare 7002 web.sh nginx -e stderr -p "$TMPDIR" -c nginx.conf
expect_output '^hello$' 404 'Complete requests: *100' 'HTML transferred: *5777880 '

printf 'server.port = 7003\nserver.document-root = "%s"\n' "$TMPDIR" >"$TMPDIR/lighttpd.conf"
compare 7003 web.sh lighttpd -D -m "$servers/lib/lighttpd" -f "$TMPDIR/lighttpd.conf"
expect_output '^hello$' 404 'Complete requests: *100' 'HTML transferred: *5777880 '

# Redis trusts its loopback. A client inside has that, and one on the host has not, nor any unpublished port.
motte run --publish 7004:7004 -- sh -c "redis-server --port 7004 >/dev/null & nc -ll -p 7005 -e echo &
    until redis-cli -p 7004 ping 2>/dev/null; do sleep 0.2; done; wait" >"$TMPDIR/inside" &
await $! grep -q PONG "$TMPDIR/inside"
expect_status 0 sh -c 'redis-cli -p 7004 ping || true'
expect_output 'DENIED Redis is running in protected mode'
! is_listening 7005 || fail "a port that is not published is open on the host"
kill $!
wait $! || true
