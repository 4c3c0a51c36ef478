#!/bin/sh
# Usage: redis.sh PORT
# Loads the Redis on that port, has it save in the background, and ends it. The output is the same for any.
set -eu
ask() {
    redis-cli -p "$port" "$@"
}
port=$1
until [ "$(ask ping 2>&1)" = PONG ]; do sleep 0.2; done
redis-benchmark -p "$port" -c 10 -n 300 -t set,incr,lpush --csv | cut -d , -f 1
ask get counter:__rand_int__
ask bgsave
until ask info persistence | grep -q rdb_bgsave_in_progress:0; do sleep 0.2; done
ask info persistence | grep -e rdb_last_bgsave_status -e rdb_saves
ask debug reload nosave
ask llen mylist
ask shutdown nosave
