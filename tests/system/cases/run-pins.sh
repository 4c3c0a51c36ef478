#!/bin/sh
# suites: pins
# timeout: 900
# While an application runs, its pin advances, signals reach it, and no second instance starts. It
# outlives a restart of its key service, starts again after a crash, and ends when its pin is refused.
# shellcheck disable=SC2016 # for the shell inside
set -eu
# shellcheck source=../key-service.sh
. "$(dirname "$TEST_LIB")/key-service.sh"

printf '%s\n' 'name = "notes"' 'volumes = ["/data"]' '[host]' 'arguments = true' \
    'signals = ["TERM", "USR1", "WINCH"]' "$(service_table)" 'secrets = [{ name = "disk", variable = "KEY" }]' |
    build app 'eval "$1"'
policy app
expect_status 0 client allow notes app.toml
expect_status 0 client share notes app.toml disk
# run STATUS VOLUME COMMAND
run() { expect_status "$1" motte run app --volume "/data=$2" -- "$3"; }

run 0 volume 'echo $KEY'
token=$(client grant disk)
expect_equal "the shared key" "$output" "$(KEY_TOKEN=$token client key disk)"

# It adds a line to its volume for each SIGUSR1.
start() {
    : >log
    motte run app --volume /data=volume -- 'trap "echo line >>/data/lines; sync; echo added" USR1
        trap "echo resized" WINCH; trap "exit 3" TERM; echo ready; while :; do sleep 0.1; done' >log 2>&1 &
    app=$!
    (await $app grep -q ready log) || fail "$(cat log)"
}
pin_differs() { [ "$(client show notes)" != "$pin" ]; }
add_line() {
    pin=$(client show notes)
    kill -USR1 $app
    await $app pin_differs
}
ends_with() {
    wait $app && status=0 || status=$?
    output=$(cat log)
    expect_equal "the status after '$output'" "$status" "$1"
}

start
cp volume before
run 125 before 'echo started'
expect_output 'another instance of the application is running'
add_line
run 125 before 'echo started'
expect_output 'older or diverged copy'

stop "$service"
start_service true "$service_port"
add_line
kill -WINCH $app
await $app grep -q resized log
kill $app
ends_with 3
expect_equal "the number of signals for the whole group" "$(grep -c resized log)" 1

start
add_line
stop -KILL $app
run 0 volume 'wc -l </data/lines'
expect_output "another instance's lease" '^3$'

# A signal that the manifest does not name ends it unseen, and frees the lease.
start
kill -HUP $app
ends_with 129
run 0 volume 'echo started'
expect_equal "the output of the next start" "$output" started

revision=$(client revision notes)
expect_status 0 client share notes app.toml disk
[ "$(client revision notes)" != "$revision" ] || fail "a new secret has left the revision as it was"

start
expect_status 0 client reset notes /data
ends_with 125
expect_output 'no longer pinned'
run 0 before 'echo "opened $(ls /data)."; echo restored >/data/note'
expect_output '^opened \.$'
run 125 volume 'echo started'
expect_output 'older or diverged copy'

cp before volume
start
stop "$service"
ends_with 125
expect_output 'have not been pinned for 25s'
run 125 volume 'echo started'
expect_output 'cannot get the secret disk: the key service at .*refused'
