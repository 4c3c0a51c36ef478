#!/bin/bash
# What bash does with processes and descriptors. The output is the same wherever it runs.
set -u
trap 'echo trapped' USR1
kill -USR1 $$
coproc UPPER { while read -r line; do echo "${line^^}"; done; }
echo coprocess >&"${UPPER[1]}"
read -r answer <&"${UPPER[0]}"
echo "$answer"
paste <(printf '%s\n' 1 2) <(printf '%s\n' a b)
tr '[:lower:]' '[:upper:]' <<END
a here-document $((6 * 7))
END
false | true | (exit 3)
echo "${PIPESTATUS[@]}"
read -r -t 0.05 _ < <(sleep 5 2>&-) || echo "timed out: $?"
(exec 7>&1 && echo redirected >/dev/fd/7) | cat
for number in 1 2 3; do (exit "$number") & done
wait $! || echo "the last job: $?"
(ulimit -n 8 && exec 8</dev/null) 2>/dev/null || echo "over the limit"
set -m
sleep 100 &
kill -STOP $!
wait $! 2>/dev/null || echo "stopped: $?"
disown $! 2>/dev/null
kill -KILL $!
no-such-command 2>/dev/null || echo "not found: $?"
