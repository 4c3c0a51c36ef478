# shellcheck shell=bash
# The test's images and pods.

# make_images BUILD: the test programs with their libraries, examples/redis, and the container that holds a pod open.
make_images() {
    local pack=$1/../kubernetes/image.sh library program
    mkdir images
    cp "$1/kubernetes/motte-device-plugin.tar" images
    install -D /bin/busybox pause/busybox
    printf '#!/busybox sh\ntrap exit TERM\n/busybox sleep 9999 &\nwait\n' >pause/pause
    chmod +x pause/pause
    "$pack" motte.local/pause:test pause /pause images/pause.tar

    install -D /bin/busybox programs/bin/busybox
    for program in sh cat ls mknod sleep test; do
        ln -s busybox "programs/bin/$program"
    done
    install -D -s -t programs/attestation "$1/system-tests/attestation/app"
    install -D -s -t programs/growth "$1/system-tests/growth/app"
    cp "$1/system-tests/attestation/enclave.signed.so" programs/attestation
    cp "$1/system-tests/growth/large.signed.so" programs/growth
    for library in $(ldd "$1"/system-tests/{attestation,growth}/app | grep -o '/[^ ]*\.so[^ ]*' | sort -u); do
        install -D -s -t programs/lib "$library"
    done
    ln -s lib programs/lib64
    "$pack" motte.local/programs:test programs /bin/sh images/programs.tar

    "$1/../kubernetes/application-image.sh" motte.local/redis:1 "$1/services/redis/redis.motte" images/redis.tar
}

# container NAME LIMITS SCRIPT: the script's output goes to results/NAME, and then its status.
container() {
    cat <<CONTAINER
    - name: $1
      image: motte.local/programs:test
      resources: {limits: {$2}}
      volumeMounts: [{name: results, mountPath: /results}]
      args:
        - -c
        - |
          ($3) >/results/$1 2>&1
          echo "status \$?" >>/results/$1
CONTAINER
}

# create_pod NAME: with its lists of containers on the input.
create_pod() {
    kubectl create --filename - <<POD
apiVersion: v1
kind: Pod
metadata: {name: $1}
spec:
  hostNetwork: true
  automountServiceAccountToken: false
  restartPolicy: Never
  volumes: [{name: results, hostPath: {path: /run/results}}]
$(cat)
POD
}

enclaves_of() {
    echo "motte.local/enclave: 1, motte.local/epc: $1"
}
