# The image comes from kubernetes/application-image.sh. docs/services.md has the commands.
apiVersion: v1
kind: Pod
metadata:
  name: redis
spec:
  # The volume opens only on the machine that made it. In a cluster with several such nodes, name one here.
  nodeSelector:
    motte.local/development: "false"
  automountServiceAccountToken: false
  containers:
    - name: redis
      image: motte.local/redis:1
      args: [run, /application.motte, --volume, /data=/data/redis.volume, --publish, "6379:6379"]
      ports:
        - containerPort: 6379
      resources:
        limits:
          motte.local/enclave: 1
          # The manifest's memory, and room for page tables.
          motte.local/epc: 260Mi
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: data, mountPath: /data}
  volumes:
    - name: data
      hostPath: {path: /var/lib/motte-redis, type: DirectoryOrCreate}
