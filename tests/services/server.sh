#!/bin/sh
# Runs each line of its input as a command, beside a server that two more commands control:
#   start         runs COMMAND, with its output in server.log; once it has ended, `status` holds its status
#   stop SIGNAL   sends it that signal
#
# Usage: server.sh COMMAND...
set -eu

stop() {
    [ -e status ] || kill -s "$1" "$(cat server.pid)"
}

while read -r command; do
    if [ "$command" = start ]; then
        # A job in the background would ignore SIGINT.
        {
            sh -c 'echo $$ >server.pid; exec env --default-signal "$@"' - "$@" && status=0 || status=$?
            echo "$status" >status
        } </dev/null >server.log 2>&1 &
    else
        eval "$command" </dev/null
    fi
done
