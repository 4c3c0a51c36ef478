#!/bin/sh
# Makes the emulated server a node, and then runs each line of its input as a command.
# It starts in the test's folder.
#
# Usage: node.sh RELAY_PORT
set -eu
# The environment is the host's.
export NO_PROXY='*'

# It has no network card. Its pods share its network, so they need no plugin for that either.
busybox ip address add 10.0.0.1/32 dev lo
busybox ip address add 10.0.1.1/32 dev lo
api-relay server 10.0.0.1:443 "$1" &

mount -t cgroup2 none /sys/fs/cgroup
for folder in /var/lib /var/log /usr/libexec; do
    mount -t tmpfs none $folder
done
mount --make-rshared /
mkdir /run/results /run/cni
mount --bind results /run/results
echo '{"cniVersion": "0.3.1", "name": "none", "type": "loopback"}' >/run/cni/none.conf

cat >/run/containerd.toml <<CONFIG
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "motte.local/pause:test"
disable_apparmor = true
cni = { conf_dir = "/run/cni", bin_dir = "/run/cni" }
CONFIG
cat >/run/kubelet.yaml <<CONFIG
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
cgroupDriver: cgroupfs
enableServer: false
healthzPort: 0
authentication: {webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
tlsCertFile: $PWD/api.crt
tlsPrivateKeyFile: $PWD/api.key
localStorageCapacityIsolation: false
evictionHard: {memory.available: 10Mi}
makeIPTablesUtilChains: false
resolvConf: ""
CONFIG

start_kubelet() {
    kubelet --config /run/kubelet.yaml --kubeconfig kubelet.conf --hostname-override server --node-ip 10.0.1.1 \
        --housekeeping-interval 5m </dev/null >>kubelet.log 2>&1 &
    kubelet=$!
}

stop_kubelet() {
    kill "$kubelet"
    wait "$kubelet" || true
}

containerd --config /run/containerd.toml </dev/null >containerd.log 2>&1 &
for image in images/*.tar; do
    ctr --connect-timeout 5m --namespace k8s.io images import "$image"
done
start_kubelet

while read -r command; do
    eval "$command" </dev/null
done
