{%- set own_ca = kubelet_ca and not values.insecure_tls %}
{%- if own_ca %}
apiVersion: v1
kind: ConfigMap
metadata: {name: metrics-server-kubelet-ca, namespace: kube-system}
data:
  ca.crt: {{ kubelet_ca | yaml }}
---
{%- endif %}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: metrics-server
  namespace: kube-system
  labels: {k8s-app: metrics-server}
spec:
  replicas: {{ values.replicas | yaml }}
  selector:
    matchLabels: {k8s-app: metrics-server}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: {k8s-app: metrics-server}
{%- if own_ca %}
      annotations:
        checksum/kubelet-ca: {{ kubelet_ca | sha256 | yaml }}
{%- endif %}
    spec:
      serviceAccountName: metrics-server
      priorityClassName: system-cluster-critical
      nodeSelector: {kubernetes.io/os: linux}
      # While its API has no pod, no namespace can be deleted. So it does not wait for a worker.
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      volumes:
        - {name: tmp-dir, emptyDir: {}}
{%- if own_ca %}
        - {name: kubelet-ca, configMap: {name: metrics-server-kubelet-ca}}
{%- endif %}
      containers:
        - name: metrics-server
          image: {{ (values.image ~ ":" ~ version) | yaml }}
          args:
            - --secure-port=10250
            - --cert-dir=/tmp
            - --metric-resolution=15s
            - --kubelet-use-node-status-port
            - --kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname
{%- if own_ca %}
            - --kubelet-certificate-authority=/etc/kubelet-ca/ca.crt
{%- elif values.insecure_tls %}
            - --kubelet-insecure-tls
{%- endif %}
{%- for argument in values.extra_args %}
            - {{ argument | yaml }}
{%- endfor %}
          ports:
            - {name: https, containerPort: 10250, protocol: TCP}
          readinessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /readyz}
            initialDelaySeconds: 20
          livenessProbe:
            httpGet: {scheme: HTTPS, port: https, path: /livez}
          securityContext:
            runAsUser: 1000
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          resources:
            requests: {cpu: 100m, memory: 200Mi}
          volumeMounts:
            - {name: tmp-dir, mountPath: /tmp}
{%- if own_ca %}
            - {name: kubelet-ca, mountPath: /etc/kubelet-ca, readOnly: true}
{%- endif %}
---
apiVersion: v1
kind: Service
metadata:
  name: metrics-server
  namespace: kube-system
  labels: {k8s-app: metrics-server}
spec:
  selector: {k8s-app: metrics-server}
  ports:
    - {name: https, port: 443, targetPort: https, protocol: TCP}
---
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata: {name: v1beta1.metrics.k8s.io}
spec:
  group: metrics.k8s.io
  version: v1beta1
  service: {name: metrics-server, namespace: kube-system}
  # It makes its own serving certificate each time it starts.
  insecureSkipTLSVerify: true
  groupPriorityMinimum: 100
  versionPriority: 100
