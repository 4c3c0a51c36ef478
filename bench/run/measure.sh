#!/bin/sh
# One of the groups run-NAME of ../measure.sh: the same program on Linux and under `motte run`.
#
# Usage: measure.sh FOLDER NAME
# FOLDER is for scratch files, and not under /dev, since the enclave has its own.
set -eu
here=$(dirname "$(realpath "$0")")
servers=$here/../../deps/servers/usr
port=18573
cd "$1"

# compare EXPERIMENTS COMMAND...: template.conf becomes server.conf, with the ADDRESS to listen on.
compare() {
    experiments=$1
    shift
    for variant in linux run; do
        case $variant in
        linux) address=127.0.0.1 launcher= ;;
        run) address=0.0.0.0 launcher="motte run --cpus 1 --publish 127.0.0.1:$port:$port --" ;;
        esac
        [ ! -e template.conf ] || sed "s/ADDRESS/$address/" template.conf >server.conf
        # shellcheck disable=SC2086 # lists of words
        BENCH_ADDRESS=$address BENCH_PORT=$port "$here/app" "$variant" $experiments -- $launcher "$@"
    done
}

# Makes this folder a root with all that `motte run -- true` reads.
make_root() {
    motte=$(realpath "$(command -v motte)")
    install -D -t bin "$motte" /usr/bin/true
    install -D -t lib/motte "${motte%/bin/motte}/lib/motte/libos.elf"
    install -D -t lib64 /lib64/ld-linux-x86-64.so.2
    ldd bin/motte | awk '$2 == "=>" { print $3 }' | xargs install -D -t lib/x86_64-linux-gnu
    mkdir -p dev proc sys
}

export LD_LIBRARY_PATH="$servers/lib/x86_64-linux-gnu" TZ=UTC0
printf '%068d\n' 0 >page.txt
case $2 in
calls) compare 'nothing system-call page-fault fork context-switch futex' "$here/worker" ;;
processes) for count in 100 1000; do compare "processes-$count" "$here/worker"; done ;;
connections)
    prlimit --pid $$ --nofile=11000
    for count in 1000 10000; do compare "connections-$count" "$here/worker" echo; done
    ;;
start)
    make_root
    unset LD_LIBRARY_PATH
    "$here/app" linux start -- bin/true
    "$here/app" run start epc -- bin/motte run --cpus 1 -- bin/true
    ;;
built-start)
    make_root
    unset LD_LIBRARY_PATH
    cp "$here/true.motte" "$here/true-volume.motte" "$here/true-tls.motte" .
    "$here/app" run start-built -- bin/motte run true.motte
    "$here/app" run start-volume -- bin/motte run true-volume.motte --volume /data=volume
    "$here/app" run start-tls -- bin/motte run true-tls.motte
    rm ./*.motte
    ;;
postgres) exec "$here/postgres.sh" "$(mktemp -d -p .)" ;;
redis)
    printf '%s\n' 'bind ADDRESS' "port $port" 'protected-mode no' 'save ""' 'logfile /dev/null' >template.conf
    compare 'redis-1 redis-20' "$servers/bin/redis-server" ./server.conf
    ;;
nginx)
    cat >template.conf <<END
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    keepalive_requests 65535;
    $(printf '%s_temp_path temporary; ' client_body proxy fastcgi uwsgi scgi)
    server { listen ADDRESS:$port; root .; }
}
END
    compare nginx-20 "$servers/sbin/nginx" -e stderr -p "$PWD" -c server.conf
    ;;
lighttpd)
    cat >template.conf <<END
server.document-root = var.CWD
server.bind = "ADDRESS"
server.port = $port
server.max-keep-alive-requests = 65535
server.errorlog = "/dev/null"
END
    compare lighttpd-20 "$servers/sbin/lighttpd" -D -m "$servers/lib/lighttpd" -f server.conf
    ;;
*)
    echo "measure.sh: there is no group 'run-$2'" >&2
    exit 2
    ;;
esac
