# Motte's device plugin, for Kubernetes 1.30 and later. docs/kubernetes.md is its manual.
apiVersion: v1
kind: Namespace
metadata:
  name: motte-system
  labels:
    # The lower levels forbid folders of the host.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: motte-device-plugin
  namespace: motte-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: motte-device-plugin
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: motte-device-plugin
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: motte-device-plugin}
subjects:
  - {kind: ServiceAccount, name: motte-device-plugin, namespace: motte-system}
---
# A role cannot say "its own node", or name labels.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: motte-device-plugin
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
  matchConditions:
    - name: from-the-plugin
      expression: request.userInfo.username == 'system:serviceaccount:motte-system:motte-device-plugin'
  variables:
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
    # Each is a map before and after the change, and its keys that are compared elsewhere.
    - name: parts
      expression: >-
        [[variables.old.metadata, variables.new.metadata, dyn(['labels', 'managedFields'])],
         [variables.old.status, variables.new.status, dyn(['capacity', 'allocatable'])],
         [variables.old.metadata.?labels.orValue({}), variables.new.metadata.?labels.orValue({}), dyn([])],
         [variables.old.status.?capacity.orValue({}), variables.new.status.?capacity.orValue({}), dyn([])],
         [variables.old.status.?allocatable.orValue({}), variables.new.status.?allocatable.orValue({}), dyn([])]]
  validations:
    - expression: >-
        request.userInfo.extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [object.metadata.name]
      message: Motte's device plugin may change only its own node
    - expression: >-
        variables.parts.all(part, [part[0], part[1]].all(side, side.all(key,
          key.startsWith('motte.local/') || key in part[2] ||
          (key in part[0] && key in part[1] && part[0][key] == part[1][key]))))
      message: Motte's device plugin may change only labels and resources of motte.local
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: motte-device-plugin
spec: {policyName: motte-device-plugin, validationActions: [Deny]}
---
# This only names a mistake early. A container that gets past it has no EPC, or no device.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: motte-resources
spec:
  failurePolicy: Ignore
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: limits
      expression: >-
        (dyn(object).spec.containers + dyn(object).spec.?initContainers.orValue([]))
          .map(container, container.?resources.?limits.orValue({}))
  validations:
    - expression: variables.limits.all(limits, ('motte.local/enclave' in limits) == ('motte.local/epc' in limits))
      message: >-
        a container that runs enclaves needs two limits: "motte.local/enclave: 1", and its
        enclave memory, such as "motte.local/epc: 64Mi"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: motte-resources
spec: {policyName: motte-resources, validationActions: [Deny]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: motte-device-plugin
  namespace: motte-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: motte-device-plugin}
  template:
    metadata:
      labels: {app.kubernetes.io/name: motte-device-plugin}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      serviceAccountName: motte-device-plugin
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
      tolerations:
        - operator: Exists
      containers:
        - name: plugin
          image: motte.local/device-plugin:0.1.0
          imagePullPolicy: IfNotPresent
          args: [--node=$(NODE), --cgroups=/host/cgroup]
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          ports:
            - {name: metrics, containerPort: 9464}
          resources:
            requests: {cpu: 10m, memory: 16Mi}
            # Room for a list of very large pods, which any tenant can make.
            limits: {memory: 512Mi}
          securityContext:
            # The kubelet's folder is root's, and setting a limit takes this capability.
            runAsUser: 0
            capabilities: {drop: [ALL], add: [SYS_RESOURCE]}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: cgroups, mountPath: /host/cgroup, readOnly: true}
            # The logs themselves lie elsewhere.
            - {name: log-links, mountPath: /var/log/containers, readOnly: true}
      volumes:
        - {name: plugins, hostPath: {path: /var/lib/kubelet/device-plugins, type: Directory}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: log-links, hostPath: {path: /var/log/containers, type: DirectoryOrCreate}}
