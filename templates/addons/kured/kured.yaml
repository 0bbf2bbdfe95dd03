apiVersion: v1
kind: ServiceAccount
metadata: {name: kured, namespace: kube-system}
---
# What a drain needs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kured}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [apps], resources: [daemonsets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kured}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kured}
subjects:
  - {kind: ServiceAccount, name: kured, namespace: kube-system}
---
# The lock that lets one node reboot at a time is an annotation on its own DaemonSet.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kured, namespace: kube-system}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [kured], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kured, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kured}
subjects:
  - {kind: ServiceAccount, name: kured, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kured, namespace: kube-system}
spec:
  selector:
    matchLabels: {name: kured}
  template:
    metadata:
      labels: {name: kured}
    spec:
      serviceAccountName: kured
      nodeSelector: {kubernetes.io/os: linux}
      # Tainted nodes need their reboots too.
      tolerations:
        - {operator: Exists, effect: NoSchedule}
      # It runs its commands in the mount namespace of the host's first process.
      hostPID: true
      containers:
        - name: kured
          image: {{ (values.image ~ ":" ~ version) | yaml }}
          command: [/usr/bin/kured]
          args:
            - {{ ("--reboot-sentinel-command=" ~ values.sentinel_command) | yaml }}
            - {{ ("--period=" ~ values.period) | yaml }}
            - {{ ("--reboot-days=" ~ (values.reboot_days | join(sep=","))) | yaml }}
            - {{ ("--start-time=" ~ values.start_time) | yaml }}
            - {{ ("--end-time=" ~ values.end_time) | yaml }}
            - {{ ("--time-zone=" ~ values.time_zone) | yaml }}
{%- for argument in values.extra_args %}
            - {{ argument | yaml }}
{%- endfor %}
          env:
            - {name: KURED_NODE_ID, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          ports:
            - {name: metrics, containerPort: 8080, protocol: TCP}
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
