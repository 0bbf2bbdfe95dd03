{%- set v4 = [subnet for subnet in cluster.pod_subnets if ":" not in subnet] %}
{%- set v6 = [subnet for subnet in cluster.pod_subnets if ":" in subnet] %}
{%- set network %}{
{%- if v4 %}
  "Network": {{ v4[0] | yaml }},
{%- else %}
  "EnableIPv4": false,
{%- endif %}
{%- if v6 %}
  "EnableIPv6": true,
  "IPv6Network": {{ v6[0] | yaml }},
{%- endif %}
  "EnableNFTables": {{ values.nftables | yaml }},
  "Backend": {"Type": "vxlan"}
}
{% endset %}
{%- set image = values.image ~ ":" ~ version %}
apiVersion: v1
kind: ConfigMap
metadata: {name: kube-flannel-cfg, namespace: kube-flannel}
data:
  net-conf.json: {{ network | yaml }}
  cni-conf.json: |
    {
      "cniVersion": "0.3.1",
      "name": "cbr0",
      "plugins": [
        {"type": "flannel", "delegate": {"isDefaultGateway": true, "hairpinMode": true}},
        {"type": "portmap", "capabilities": {"portMappings": true}}
      ]
    }
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: kube-flannel-ds
  namespace: kube-flannel
  labels: {app: flannel, k8s-app: flannel}
spec:
  selector:
    matchLabels: {app: flannel}
  template:
    metadata:
      labels: {app: flannel, tier: node}
      annotations:
        # flanneld reads its configuration only when it starts.
        checksum/net-conf: {{ network | sha256 | yaml }}
    spec:
      serviceAccountName: flannel
      priorityClassName: system-node-critical
      hostNetwork: true
      # Under SELinux, no other type may write the host's CNI folders.
      securityContext: {seLinuxOptions: {type: spc_t}}
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {operator: Exists, effect: NoSchedule}
      volumes:
        - {name: flannel-cfg, configMap: {name: kube-flannel-cfg}}
        - {name: cni-plugin, hostPath: {path: /opt/cni/bin}}
        - {name: cni, hostPath: {path: /etc/cni/net.d}}
        - {name: run, hostPath: {path: /run/flannel}}
        - {name: xtables-lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate}}
      initContainers:
        - name: install-cni-plugin
          image: {{ values.plugin_image | yaml }}
          command: [cp]
          args: [-f, /flannel, /opt/cni/bin/flannel]
          volumeMounts:
            - {name: cni-plugin, mountPath: /opt/cni/bin}
        - name: install-cni
          image: {{ image | yaml }}
          command: [/opt/bin/install-conf]
          args: [/etc/kube-flannel/cni-conf.json, /etc/cni/net.d/10-flannel.conflist]
          volumeMounts:
            - {name: flannel-cfg, mountPath: /etc/kube-flannel/}
            - {name: cni, mountPath: /etc/cni/net.d}
      containers:
        - name: kube-flannel
          image: {{ image | yaml }}
          command: [/opt/bin/flanneld]
          args:
            - --kube-subnet-mgr
            - --ip-masq
            - --healthz-port=8081
            # Its own choice is the default route's interface, which is often not the nodes' network.
            - --iface=$(NODE_ADDRESS)
{%- if v4 and ":" in cluster.pod_subnets[0] %}
            # With two families, it finds an interface by an IPv6 address only through this flag.
            - --public-ipv6=$(NODE_ADDRESS)
{%- endif %}
{%- for argument in values.extra_args %}
            - {{ argument | yaml }}
{%- endfor %}
          env:
            - {name: NODE_ADDRESS, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: EVENT_QUEUE_DEPTH, value: "5000"}
            - {name: CONT_WHEN_CACHE_NOT_READY, value: "false"}
          ports:
            - {name: healthz, containerPort: 8081, protocol: TCP}
          readinessProbe:
            httpGet: {port: healthz, path: /readyz}
            initialDelaySeconds: 5
            periodSeconds: 10
          livenessProbe:
            httpGet: {port: healthz, path: /healthz}
            initialDelaySeconds: 10
            periodSeconds: 30
          securityContext:
            privileged: false
            capabilities: {add: [NET_ADMIN, NET_RAW]}
          resources:
            requests: {cpu: 100m, memory: 50Mi}
          volumeMounts:
            - {name: flannel-cfg, mountPath: /etc/kube-flannel/}
            - {name: run, mountPath: /run/flannel}
            - {name: xtables-lock, mountPath: /run/xtables.lock}
