#!/bin/bash
# Runs pods under a real kubelet and containerd on an emulated server. The control plane runs on this
# machine's loopback. The logs stay in build/kubernetes/test.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
build=$(realpath "$here/../../build")
export PATH=$build/bin:$build/kubernetes:$build/deps/kubernetes/bin:$PATH
# shellcheck source=../system/lib.sh
. "$here/../system/lib.sh"
# shellcheck source=control-plane.sh
. "$here/control-plane.sh"
# shellcheck source=pods.sh
. "$here/pods.sh"

started=()

# start PROGRAM ARGUMENT...
start() {
    "$@" >"$1.log" 2>&1 <&0 &
    started+=($!)
}

stop_all() {
    local status=$? index
    if ((status)); then
        kubectl get pods,events --all-namespaces --request-timeout 5s 2>&1 | cut -c -200 | tail -n 20 || true
        echo "FAILED; the logs are in $PWD"
    fi
    for ((index = ${#started[@]} - 1; index >= 0; index--)); do
        kill "${started[index]}" 2>/dev/null || true
        wait "${started[index]}" || true
    done
    return "$status"
}

# eventually WHAT COMMAND...
eventually() {
    local what=$1 deadline=$((SECONDS + 300 * ${TEST_SLOWNESS:-1})) process
    shift
    until output=$("$@" 2>&1); do
        for process in "${started[@]}"; do
            kill -0 "$process" 2>/dev/null || fail "a program ended before $what: $(tail -n 3 ./*.log)"
        done
        ((SECONDS < deadline)) || fail "still not true that $what: $output"
        sleep 2
    done
}

passed() {
    echo "passed $* ($SECONDS s)"
}

# has OBJECT JSONPATH VALUE
has() {
    kubectl get "$1" --output "jsonpath=$2" | tee /dev/stderr | grep -q -x -e "$3"
}

offers_devices() {
    has node/server '{.status.allocatable.motte\.local/enclave}' "$1"
}

# Leaves what a container's script printed in $output.
await_result() {
    eventually "$1 has ended" grep '^status' "results/$1"
    output=$(cat "results/$1")
}

on_node() {
    echo "$*" >&3
}

# metric NAME CONTAINER
metric() {
    curl --silent --show-error --fail --noproxy '*' "http://127.0.0.1:$metrics_port/metrics" |
        sed -n "s/^motte_container_$1{namespace=\"default\",pod=\"[^\"]*\",container=\"$2\"} //p"
}

# verify_quote NAME: on this machine, with the name as the report data.
verify_quote() {
    expect_status 0 motte verify "results/$1.quote" --policy results/policy.toml \
        --report-data "$(printf %s "$1" | od -A n -v -t x1 | tr -d ' \n')"
}

# expect_filled CONTAINER MEBIBYTES: malloc gave it a little less than this, and then NULL.
expect_filled() {
    eventually "$1 has filled its enclave" grep -E '^([0-9]+ MiB$|status)' "results/$1"
    ((${output%% *} >= $2 - 2 && ${output%% *} < $2)) || fail "under a limit of $2 MiB, $1 got $(cat "results/$1")"
}

start_cluster() {
    local relay_port etcd_port peer_port
    read -r api_port relay_port etcd_port peer_port metrics_port redis_port < <(unused_ports 6 | xargs)
    make_images "$build"
    start_control_plane "$api_port" "$etcd_port" "$peer_port"
    # The manifest as it is, but for the pod's network.
    sed 's/^\( *\)serviceAccountName:.*/&\n\1hostNetwork: true/' "$here/../../kubernetes/motte.yaml" |
        kubectl apply --filename - >/dev/null

    mkdir results
    mkfifo commands
    exec 3<>commands
    start motte vm --cpus 1 --memory 2G --epc 64M --console console.log \
        --publish "$relay_port:7000" --publish "$metrics_port:9464" --publish "$redis_port:6379" \
        -- sh "$here/node.sh" 7000 <&3
    start api-relay host "$relay_port" "$api_port"
    on_node "motte policy --allow-weakness reset,suspend,cpu --enclave programs/attestation/enclave.signed.so" \
        ">results/policy.toml"
    on_node "motte policy --allow-weakness reset,suspend,cpu --enclave ${build@Q}/services/redis/redis.motte" \
        ">results/redis.toml"
    eventually "the node offers devices" offers_devices 256
    eventually "the node offers EPC" has node/server '{.status.allocatable.motte\.local/epc}' 63Mi
    # The controller that would do this does not run.
    kubectl taint node server node.kubernetes.io/not-ready- >/dev/null
    expect_status 0 kubectl get node server --show-labels
    expect_output motte.local/{enclaves=true,development=false,protection.{tpm,iommu}=true} \
        motte.local/{protection.memory-encryption=false,weakness.reset=true,mode.hu=true}
    passed "the node has its resources and labels"
}

plugin_pod() {
    kubectl get pods --namespace motte-system --output 'jsonpath={.items[0].metadata.name}'
}

# patch_as_plugin NODE PATCH: prints the API server's answer, and changes nothing.
patch_as_plugin() {
    curl --silent --show-error --fail-with-body --noproxy '*' --cacert api.crt --request PATCH --data "$2" \
        --header "Authorization: Bearer $plugin_token" --header "Content-Type: application/merge-patch+json" \
        "https://127.0.0.1:$api_port/api/v1/nodes/$1/status?dryRun=All"
}

check_admission() {
    local patch own='{"metadata": {"labels": {"motte.local/enclaves": "false"}}}'
    plugin_token=$(kubectl create token --namespace motte-system motte-device-plugin \
        --bound-object-kind Pod --bound-object-name "$(plugin_pod)")
    expect_status 0 patch_as_plugin server "$own"
    for patch in '{"metadata": {"labels": {"team": "a"}}}' '{"metadata": {"labels": {"kubernetes.io/os": null}}}' \
        '{"metadata": {"annotations": {"a": "b"}}}' '{"status": {"allocatable": {"cpu": "99"}}}' \
        '{"status": {"addresses": null}}'; do
        expect_status 22 patch_as_plugin server "$patch"
        expect_output "only labels and resources of motte.local"
    done
    kubectl create --filename - >/dev/null <<<'{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "other"}}'
    expect_status 22 patch_as_plugin other "$own"
    expect_output "only its own node"
    kubectl delete node other >/dev/null

    expect_status 1 create_pod half <<POD
  containers:
$(container half 'motte.local/epc: 8Mi' true)
POD
    expect_output "needs two limits"
    passed "the plugin may change only its own, and a pod with half of the resources is refused"
}

# The neighbour keeps one enclave throughout, and has it quote again when told to.
check_quote() {
    # shellcheck disable=SC2016 # for the container's shell
    local names='for name in first second third never; do until test -e /results/$name.request; do sleep 1; done; echo $name; done'
    create_pod neighbour >/dev/null <<POD
  containers:
$(container neighbour "$(enclaves_of 12Mi), motte.local/aesm: 1" \
        "/attestation/app aesm-quote /results/aesm.quote aesm && $names | /attestation/app quotes /results")
POD
    check_neighbour first
    verify_quote aesm
    expect_status 1 motte verify results/first.quote --policy results/policy.toml --report-data 01
    passed "a pod's quotes verify outside"
}

check_no_device() {
    local numbers
    on_node "cat /sys/class/misc/sgx_enclave/dev >results/numbers"
    eventually "the device's numbers are known" grep : results/numbers
    numbers=$(tr : ' ' <results/numbers)
    local script="ls /dev; mknod /dev/own c $numbers && cat /dev/own"
    create_pod devices >/dev/null <<POD
  containers:
$(container without '' "$script; /attestation/app quote /tmp.quote none")
$(container with "$(enclaves_of 1Mi), motte.local/provision: 1" "$script")
POD
    await_result with
    # The device opens, and has nothing to read.
    expect_output '^sgx_enclave$' '^sgx_provision$' '^motte$' 'read error: Invalid argument'
    await_result without
    expect_output '^null$' "can't open '/dev/own': Operation not permitted" '^status 1$'
    ! grep -x -e sgx_enclave -e sgx_provision -e motte results/without || fail "it has a device"
    passed "a container without the resource gets no device"
}

# Each container has its own limit, from its first instruction on.
check_limits() {
    create_pod greedy >/dev/null <<POD
  initContainers:
$(container init "$(enclaves_of 16Mi)" '/growth/app hold')
  containers:
$(container small "$(enclaves_of 6Mi)" 'sleep 9999 | /growth/app hold')
$(container large "$(enclaves_of 24Mi)" 'sleep 9999 | /growth/app hold')
$(container tiny "$(enclaves_of 64Ki)" '/attestation/app quote /tmp.quote none')
POD
    expect_filled init 16
    expect_filled small 6
    expect_filled large 24
    await_result tiny
    expect_output "this container's limit" '^status 1$'
    check_neighbour second
    expect_equal "the small one's limit" "$(metric epc_limit_bytes small)" $((6 << 20))
    (($(metric epc_bytes small) > 4 << 20 && $(metric epc_bytes small) <= 6 << 20)) || fail "its use is not shown"
    (($(metric epc_refusals_total small) > 0)) || fail "no refusal was counted"
    passed "a container over its limit is refused memory, and its neighbour runs on"

    create_pod too-large >/dev/null <<POD
  containers:
$(container too-large "$(enclaves_of 32Mi)" true)
POD
    eventually "the scheduler refuses" has pod/too-large '{.status.conditions[0].message}' '.*Insufficient motte.local/epc.*'
    kubectl delete pod too-large >/dev/null
    passed "the scheduler shares out no more EPC than there is"
}

# check_neighbour NAME: its one enclave is still there, and makes a quote of that name.
check_neighbour() {
    touch "results/$1.request"
    eventually "the neighbour has made its $1 quote" grep -s -x "$1" results/neighbour
    verify_quote "$1"
    expect_equal "the number of its enclaves" "$(metric enclaves neighbour)" 1
    expect_equal "the number of its refusals" "$(metric epc_refusals_total neighbour)" 0
    (($(metric epc_bytes neighbour) > 0)) || fail "the neighbour's use is not shown"
}

# registered COUNT: the plugin that runs has done that so often.
registered() {
    local pod
    pod=$(plugin_pod) || return
    on_node "cat /var/log/pods/motte-system_${pod}_*/plugin/*.log >results/$pod.log || true"
    grep -c "registered motte.local/enclave" "results/$pod.log" | grep -x "$1"
}

check_restarts() {
    kubectl delete pods greedy devices --grace-period 1 >/dev/null
    kubectl delete pods --all --namespace motte-system >/dev/null
    eventually "a new plugin has registered" registered 1
    on_node "stop_kubelet; start_kubelet"
    eventually "the plugin has registered again" registered 2
    eventually "the node offers devices again" offers_devices 256
    create_pod later >/dev/null <<POD
  containers:
$(container later "$(enclaves_of 8Mi)" '/growth/app hold')
POD
    expect_filled later 8
    check_neighbour third
    passed "limits hold after restarts of the plugin and the kubelet"
}

verify_redis() {
    motte verify --connect "127.0.0.1:$redis_port" --policy results/redis.toml --save-certificate redis.pem
}

redis_cli() {
    local servers=$build/deps/servers/usr client=$build/services/redis/client
    LD_LIBRARY_PATH=$servers/lib/x86_64-linux-gnu "$servers/bin/redis-cli" -e -p "$redis_port" --tls \
        --cacert redis.pem --cert "$client.pem" --key "$client.key" "$@"
}

# The example's pod as it is, but for its network, and a limit that this node has room for.
start_redis() {
    sed 's/^spec:/&\n  hostNetwork: true/; s/epc: .*/epc: 40Mi/' "$here/../../examples/redis/pod.yaml" |
        kubectl create --filename - >/dev/null
    eventually "Redis is verified" verify_redis
    eventually "Redis answers" redis_cli ping
}

check_application() {
    start_redis
    expect_equal "the reply" "$(redis_cli set greeting hello)" OK
    kubectl delete pod redis >/dev/null
    start_redis
    expect_equal "the value in the second pod" "$(redis_cli get greeting)" hello
    (($(metric epc_bytes redis) > 0)) || fail "its use is not shown"
    passed "a built application's pod is verified outside, and its volume outlasts it"
}

rm -rf "$build/kubernetes/test"
mkdir -m 700 "$build/kubernetes/test"
cd "$build/kubernetes/test"
trap stop_all EXIT
start_cluster
check_admission
check_quote
check_no_device
check_limits
check_restarts
check_application
# shellcheck disable=SC2016 # for the server's shell
on_node 'dmesg >results/dmesg; echo "status $?" >>results/dmesg'
await_result dmesg
! grep -E 'WARNING:|BUG:|Oops|Call Trace:' results/dmesg || fail "the kernel reported trouble"
echo "all passed"
