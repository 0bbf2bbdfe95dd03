# shellcheck shell=sh disable=SC2154
# Functions that give lab hosts the layout of a Kubespray cluster, without Kubespray. They follow
# tests/bench/prepare-host.sh. The caller sets name, address, first (the first control plane's
# address), kubernetes, planes (their addresses) and members (NAME=ADDRESS of each member of etcd).
keys=/etc/ssl/etcd/ssl
units=/etc/systemd/system
token=abcdef.0123456789abcdef
certificate_key=$(printf %064d 7)

# make_etcd_keys HOST...
make_etcd_keys() {
    mkdir -p $keys
    cd $keys || exit
    names=IP:127.0.0.1
    for member in $members; do names=$names,IP:${member#*=}; done
    openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=etcd-ca -keyout ca-key.pem -out ca.pem
    for host; do
        for kind in member node; do
            openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj "/CN=etcd-$kind-$host" -CA ca.pem -CAkey ca-key.pem \
                -addext basicConstraints=CA:FALSE -addext "subjectAltName=$names" -keyout "$kind-$host-key.pem" -out "$kind-$host.pem"
        done
    done
}

start_etcd() {
    number=0 peers=
    for member in $members; do
        number=$((number + 1))
        peers=${peers:+$peers,}etcd$number=https://${member#*=}:2380
        [ "${member%=*}" != "$name" ] || own=etcd$number
    done
    {
        printf 'ETCD_%s\n' "NAME=$own" DATA_DIR=/var/lib/etcd "INITIAL_CLUSTER=$peers" ELECTION_TIMEOUT=5000 HEARTBEAT_INTERVAL=250 \
            "ADVERTISE_CLIENT_URLS=https://$address:2379" "LISTEN_CLIENT_URLS=https://$address:2379,https://127.0.0.1:2379" \
            "INITIAL_ADVERTISE_PEER_URLS=https://$address:2380" "LISTEN_PEER_URLS=https://$address:2380" ENABLE_V2=true
        for side in ETCD ETCD_PEER; do
            printf "${side}_%s\n" TRUSTED_CA_FILE=$keys/ca.pem "CERT_FILE=$keys/member-$name.pem" \
                "KEY_FILE=$keys/member-$name-key.pem" CLIENT_CERT_AUTH=true
        done
    } >/etc/etcd.env
    printf '%s\n' '[Service]' Type=notify EnvironmentFile=/etc/etcd.env ExecStart=/usr/bin/etcd Restart=always RestartSec=10 \
        '[Install]' WantedBy=multi-user.target >$units/etcd.service
    systemctl enable --now --no-block --quiet etcd
}

lay_out_node() {
    mkdir -p /etc/kubernetes/ssl /etc/kubernetes/manifests
    ln -s /etc/kubernetes/ssl /etc/kubernetes/pki
    ctr oci spec >/etc/containerd/cri-base.json
    echo 'containerd.runtimes.runc.base_runtime_spec = "/etc/containerd/cri-base.json"' >>/etc/containerd/config.toml
    cat >/etc/kubernetes/kubelet-config.yaml <<CONF
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: $address
authentication: {x509: {clientCAFile: /etc/kubernetes/ssl/ca.crt}}
cgroupDriver: systemd
clusterDNS: [10.96.0.3]
clusterDomain: cluster.local
containerRuntimeEndpoint: unix:///var/run/containerd/containerd.sock
evictionHard: {nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
featureGates: {KubeletInUserNamespace: true}
imageGCHighThresholdPercent: 100
maxPods: 77
protectKernelDefaults: true
rotateCertificates: true
staticPodPath: /etc/kubernetes/manifests
CONF
    sysctl -q vm.overcommit_memory=1 vm.panic_on_oom=0 kernel.panic=10 kernel.panic_on_oops=1 \
        kernel.keys.root_maxkeys=1000000 kernel.keys.root_maxbytes=25000000
    echo "KUBELET_ARGS=--v=2 --node-ip=$address --hostname-override=$name --config=/etc/kubernetes/kubelet-config.yaml" \
        --kubeconfig=/etc/kubernetes/kubelet.conf --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf >/etc/kubernetes/kubelet.env
    # shellcheck disable=SC2016 # systemd expands it.
    printf '%s\n' '[Service]' EnvironmentFile=/etc/kubernetes/kubelet.env 'ExecStartPre=/bin/mkdir -p /run/reserved' \
        'ExecStart=/usr/local/bin/kubelet $KUBELET_ARGS' Restart=always RestartSec=10 \
        '[Install]' WantedBy=multi-user.target >$units/kubelet.service
    systemctl daemon-reload
    systemctl restart containerd
}

# use_loopback HOST
use_loopback() {
    sed -i "s|server: .*|server: https://$1:6443|" /etc/kubernetes/*.conf
    systemctl restart kubelet
}

finish_control_plane() {
    use_loopback 127.0.0.1
    printf '%s\n' '[Service]' 'ExecStart=/usr/local/bin/kubeadm certs renew all' >$units/k8s-certs-renew.service
    printf '%s\n' '[Timer]' OnActiveSec=30d '[Install]' WantedBy=multi-user.target >$units/k8s-certs-renew.timer
    systemctl enable --now --quiet k8s-certs-renew.timer
}

init() {
    endpoints=
    for member in $members; do endpoints="$endpoints https://${member#*=}:2379,"; done
    cat >/etc/kubernetes/kubeadm-config.yaml <<CONF
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: $token}]
certificateKey: "$certificate_key"
nodeRegistration: {taints: []}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
clusterName: cluster.local
kubernetesVersion: v$kubernetes
controlPlaneEndpoint: $first:6443
certificatesDir: /etc/kubernetes/ssl
networking: {podSubnet: 10.244.0.0/16}
dns: {disabled: true}
apiServer:
  certSANs: [localhost, 127.0.0.1]
  extraArgs: [{name: service-cluster-ip-range, value: 10.96.0.0/12}, {name: event-ttl, value: 2h}]
etcd:
  external:
    endpoints: [$endpoints]
    caFile: $keys/ca.pem
    certFile: $keys/node-$name.pem
    keyFile: $keys/node-$name-key.pem
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
hostnameOverride: $name
conntrack: {maxPerCore: 0}
CONF
    kubeadm init --config /etc/kubernetes/kubeadm-config.yaml --upload-certs
    kubectl -n kube-system get configmap kube-proxy -o yaml | sed 's|server: .*|server: https://127.0.0.1:6443|' | kubectl replace -f -
    kubeadm init phase addon coredns --print-manifest --kubernetes-version "$kubernetes" |
        sed 's/^  name: kube-dns$/  name: coredns/; s/10\.96\.0\.10/10.96.0.3/; /resourceVersion/d' | kubectl apply -f -
    finish_control_plane
}

join() { kubeadm join "$first:6443" --token $token --discovery-token-unsafe-skip-ca-verification "$@"; }

join_control_plane() {
    join --control-plane --certificate-key "$certificate_key"
    # Each has a login of its own for etcd once Kubespray has upgraded it.
    sed -i "s|/node-cp1|/node-$name|" /etc/kubernetes/manifests/kube-apiserver.yaml
    finish_control_plane
}

# The host's haproxy stands in for nginx, of which the lab has no image.
join_worker() {
    apt-get download -qq haproxy
    apt-get install -qqy --no-install-recommends libopentracing-c-wrapper0t64 libjemalloc2 liblua5.4-0
    dpkg-deb -x haproxy_*.deb /srv/proxy
    printf '%s\n' 'listen api' 'bind 127.0.0.1:6443' 'timeout connect 1s' 'option redispatch 1' >/srv/proxy/settings
    for plane in $planes; do echo "server $plane $plane:6443"; done >>/srv/proxy/settings
    join
    cat >/etc/kubernetes/manifests/nginx-proxy.yml <<POD
apiVersion: v1
kind: Pod
metadata: {name: nginx-proxy, namespace: kube-system}
spec:
  hostNetwork: true
  terminationGracePeriodSeconds: 1
  containers:
    - name: nginx-proxy
      image: registry.lab.test/busybox:lab
      command: [chroot, /host, /srv/proxy/usr/sbin/haproxy, -n, "500", -f, /srv/proxy/settings]
      volumeMounts: [{name: host, mountPath: /host}]
  volumes: [{name: host, hostPath: {path: /}}]
POD
    use_loopback localhost
}
