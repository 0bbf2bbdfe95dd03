apiVersion: v1
kind: ServiceAccount
metadata:
  name: lab-network
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: lab-network
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: lab-network
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: lab-network
subjects:
  - kind: ServiceAccount
    name: lab-network
    namespace: kube-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: lab-network
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app: lab-network
  template:
    metadata:
      labels:
        app: lab-network
    spec:
      serviceAccountName: lab-network
      hostNetwork: true
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      containers:
        - name: lab-network
          image: registry.lab.test/lab-network:lab
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: NODE_ADDRESS
              valueFrom:
                fieldRef:
                  fieldPath: status.hostIP
            - name: ENDPOINT
              value: "{{ cluster.endpoint }}"
            - name: POD_SUBNETS
              value: "{% for subnet in cluster.pod_subnets %}{{ subnet }} {% endfor %}"
          securityContext:
            capabilities:
              add: [NET_ADMIN, NET_RAW]
          volumeMounts:
            - name: cni
              mountPath: /etc/cni/net.d
      volumes:
        - name: cni
          hostPath:
            path: /etc/cni/net.d
            type: DirectoryOrCreate
