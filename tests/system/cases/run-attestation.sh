#!/bin/sh
# suites: run
# timeout: 900
# A built application's quote and certificate name it alone. It alone gets its secret, and only from the
# true key service, whose pin refuses an older copy of its volume.
# shellcheck disable=SC2016 # for the shell inside
set -eu
# shellcheck source=../key-service.sh
. "$(dirname "$TEST_LIB")/key-service.sh"

expect_status 0 motte run -- "$programs/attestation-files"

# The host's arguments make this application say anything, which suits only a test.
script='eval "$1"'
head='name = "notes"
user = "9:9"
volumes = ["/data"]
[host]
arguments = true'
secrets='secrets = [{ name = "password", file = "/run/secrets/password", variable = "PASSWORD" }]'
printf '%s\n' "$head" "$(service_table)" "$secrets" | build app "$script"
printf '%s\n' "$head" "$(service_table)" "$secrets" | build other "$script # other"
echo "$head" | build unpinned "$script"
policy app
policy unpinned
# run STATUS FILE VOLUME COMMAND
run() { expect_status "$1" motte run "$2" --volume "/data=$3" -- "$4"; }

motte run unpinned --volume /data=scratch -- 'cd /dev/attestation; printf nonce >user_report_data; cat quote' >quote
expect_status 0 motte verify quote --policy unpinned.toml --report-data 6e6f6e6365
expect_status 1 motte verify quote --policy unpinned.toml --report-data 6e6f6e6366
expect_status 1 motte verify quote --policy app.toml --report-data 6e6f6e6365
expect_output '^rejected: enclave$'

run 125 app volume 'echo started'
expect_output 'allowed no application named notes'
expect_status 1 env KEY_TOKEN="$identity" "$programs/key-service/key-client" service.so.toml \
    "127.0.0.1:$service_port" allow notes app.toml
expect_output 'the token is wrong'
expect_status 0 client allow notes app.toml
printf hunter2 | expect_status 1 client store notes unpinned.toml password
printf hunter2 | expect_status 0 client store notes app.toml password
run 7 app volume 'echo "$(id -u) $PASSWORD $(cat /run/secrets/password) $(stat -c %a:%u /run/secrets/password)"; exit 7'
expect_equal "what the application gets" "$output" "9 hunter2 hunter2 600:9"
run 125 other volume 'echo started'
expect_output '^motte: cannot get the secret password: .*this enclave is not notes'
! grep -r -q hunter2 true.* app || fail "the host has the secret"

cp volume older
run 143 app volume 'echo latest >/data/note; kill $$'
run 125 app older 'echo started'
expect_output 'older or diverged copy'
run 0 unpinned older 'echo "opened $(ls /data)."; echo forged >/data/note'
expect_output '^opened \.$'
run 125 app older 'echo started'
expect_output 'older or diverged copy'
run 125 app empty 'echo started'
expect_output 'it is new, or another'

stop "$service"
start_service fresh "$service_port"
admin=$(client create)
expect_status 1 client identity
expect_output 'the token is wrong'
KEY_TOKEN=$admin client allow notes app.toml >/dev/null
printf chosen | KEY_TOKEN=$admin client store notes app.toml password >/dev/null
run 125 app older 'echo started'
expect_output 'it has another master key'

stop "$service"
start_service true "$service_port"
run 125 app older 'echo started'
expect_output 'older or diverged copy'
run 0 app volume 'cat /data/note'
expect_equal "the true volume's note" "$output" latest

# An unchanged TLS server, and an unchanged client.
for file in /usr/bin/openssl $(ldd /usr/bin/openssl | grep -o '/[^ ]*'); do
    mkdir -p "root${file%/*}"
    cp "$file" "root$file"
done
build server 'exec openssl s_server -accept 443 -www -key /run/tls/key -cert /run/tls/certificate' <<END
user = "9:9"
publish = [443]
tls = { key = "/run/tls/key", certificate = "/run/tls/certificate", names = ["notes.example"] }
END
policy server
# serve leaves its address in $address.
serve() {
    address=127.0.0.1:$(unused_ports 1)
    : >server.log
    motte run server --publish "$address:443" >server.log 2>&1 &
    (await $! grep -q ACCEPT server.log) || fail "$(cat server.log)"
}
connect() {
    openssl s_client -connect "$address" -verify_return_error -CAfile saved -verify_hostname notes.example </dev/null
}
serve
expect_status 1 motte verify --connect "$address" --policy app.toml --save-certificate saved
[ ! -e saved ] || fail "a rejected certificate was saved"
expect_status 0 motte verify --connect "$address" --policy server.toml --save-certificate saved
expect_status 0 connect
stop -KILL $!
serve
expect_status 1 connect
expect_output 'certificate verify failed'
stop -KILL $!
