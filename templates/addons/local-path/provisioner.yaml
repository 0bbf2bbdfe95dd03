apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local-path
{%- if values.default_class %}
  annotations: {storageclass.kubernetes.io/is-default-class: "true"}
{%- endif %}
provisioner: rancher.io/local-path
# A volume lives on one node, so the pod has to be placed first.
volumeBindingMode: WaitForFirstConsumer
reclaimPolicy: {{ values.reclaim_policy | yaml }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: local-path-config, namespace: local-path-storage}
data:
  config.json: |
    {"nodePathMap": [{"node": "DEFAULT_PATH_FOR_NON_LISTED_NODES", "paths": [{{ values.path | yaml }}]}]}
  setup: |
    #!/bin/sh
    exec mkdir -p -m 0777 "${VOL_DIR:?}"
  teardown: |
    #!/bin/sh
    exec rm -rf "${VOL_DIR:?}"
  helperPod.yaml: |
    apiVersion: v1
    kind: Pod
    metadata: {name: helper-pod}
    spec:
      # Deleting a volume is what relieves a full disk.
      priorityClassName: system-node-critical
      tolerations:
        - {key: node.kubernetes.io/disk-pressure, operator: Exists, effect: NoSchedule}
      containers:
        - name: helper-pod
          image: {{ values.helper_image | yaml }}
          imagePullPolicy: IfNotPresent
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: local-path-provisioner, namespace: local-path-storage}
spec:
  replicas: 1
  selector:
    matchLabels: {app: local-path-provisioner}
  template:
    metadata:
      labels: {app: local-path-provisioner}
      annotations:
        checksum/helper-image: {{ values.helper_image | sha256 | yaml }}
    spec:
      serviceAccountName: local-path-provisioner-service-account
      nodeSelector: {kubernetes.io/os: linux}
      volumes:
        - {name: config-volume, configMap: {name: local-path-config}}
      containers:
        - name: local-path-provisioner
          image: {{ (values.image ~ ":" ~ version) | yaml }}
          command: [local-path-provisioner, start, --config, /etc/config/config.json]
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: CONFIG_MOUNT_PATH, value: /etc/config/}
            - {name: HEALTH_PORT, value: "8080"}
          ports:
            - {name: health, containerPort: 8080, protocol: TCP}
          startupProbe:
            httpGet: {port: health, path: /health}
            periodSeconds: 5
            failureThreshold: 12
          readinessProbe:
            httpGet: {port: health, path: /ready}
            periodSeconds: 5
          livenessProbe:
            httpGet: {port: health, path: /health}
          volumeMounts:
            - {name: config-volume, mountPath: /etc/config/}
