# shellcheck shell=bash
# Kubernetes' control plane on this machine's loopback, with its files in the current folder.

# The address that pods know the API server by. On the emulated server, api-relay has it.
service_address=10.0.0.1

# kubeconfig SERVER TOKEN
kubeconfig() {
    cat <<CONFIG
{"apiVersion": "v1", "kind": "Config", "current-context": "test",
 "clusters": [{"name": "test", "cluster": {"server": "$1", "certificate-authority": "$PWD/api.crt"}}],
 "users": [{"name": "test", "user": {"token": "$2"}}],
 "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}]}
CONFIG
}

# start_control_plane API_PORT ETCD_PORT ETCD_PEER_PORT
start_control_plane() {
    local etcd=http://127.0.0.1:$2 admin_token node_token
    admin_token=$(openssl rand -hex 16) node_token=$(openssl rand -hex 16)
    printf '%s\n' "$admin_token,admin,admin,system:masters" "$node_token,system:node:server,server,system:nodes" >tokens.csv
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=api -keyout api.key -out api.crt \
        -addext "subjectAltName = IP:127.0.0.1, IP:$service_address" -addext "basicConstraints = CA:FALSE" 2>/dev/null
    openssl ecparam -name prime256v1 -genkey -noout -out accounts.key
    kubeconfig "https://127.0.0.1:$1" "$admin_token" >admin.conf
    kubeconfig "https://$service_address" "$node_token" >kubelet.conf
    export KUBECONFIG=$PWD/admin.conf KUBECACHEDIR=$PWD/cache

    start etcd --data-dir etcd --listen-client-urls "$etcd" --advertise-client-urls "$etcd" \
        --listen-peer-urls "http://127.0.0.1:$3"
    start kube-apiserver --etcd-servers "$etcd" --bind-address 127.0.0.1 --secure-port "$1" \
        --advertise-address 127.0.0.1 --endpoint-reconciler-type none --service-cluster-ip-range "$service_address/24" \
        --tls-cert-file api.crt --tls-private-key-file api.key --token-auth-file tokens.csv \
        --authorization-mode Node,RBAC --enable-admission-plugins NodeRestriction \
        --service-account-issuer test --service-account-key-file accounts.key \
        --service-account-signing-key-file accounts.key --shutdown-watch-termination-grace-period 1s
    eventually "the API server is ready" kubectl get --raw /readyz
    start kube-scheduler --kubeconfig admin.conf --leader-elect=false --secure-port 0
    start kube-controller-manager --kubeconfig admin.conf --leader-elect=false --secure-port 0 --root-ca-file api.crt \
        --controllers daemonset,serviceaccount,root-ca-cert-publisher
}
