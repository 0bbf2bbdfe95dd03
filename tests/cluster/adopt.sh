# shellcheck shell=sh disable=SC2154
# Run on a bare host: a cluster of one node as kubeadm's guide leaves it, from packages in upstream's
# layout, with the distribution's containerd, no controlPlaneEndpoint, and an etcd of its own making.
# The caller sets kubernetes, cni, etcd and address.
export DEBIAN_FRONTEND=noninteractive
apt-get update -qq
apt-get install -qqy --no-install-recommends containerd iptables >/dev/null

package() {
    mkdir -p "/root/$1/DEBIAN" "/root/$1/usr/bin"
    printf 'Package: %s\nVersion: %s\nArchitecture: amd64\nMaintainer: lab\nDescription: lab\n' "$1" "$kubernetes" \
        >"/root/$1/DEBIAN/control"
    curl -fsSL -o "/root/$1/usr/bin/$1" "https://dl.k8s.io/release/v$kubernetes/bin/linux/amd64/$1"
    chmod 755 "/root/$1/usr/bin/$1"
    dpkg-deb -Znone --build "/root/$1" "/root/$1.deb" >/dev/null
    rm -r "/root/${1:?}"
}
units=usr/lib/systemd/system
mkdir -p /root/kubelet/$units /root/kubeadm/$units/kubelet.service.d /opt/cni/bin
cat >/root/kubelet/$units/kubelet.service <<'UNIT'
[Service]
ExecStart=/usr/bin/kubelet
Restart=always
RestartSec=10
[Install]
WantedBy=multi-user.target
UNIT
cat >/root/kubeadm/$units/kubelet.service.d/10-kubeadm.conf <<'UNIT'
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=
ExecStart=/usr/bin/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
  --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS
UNIT
for name in kubeadm kubelet kubectl; do package $name; done
dpkg -i /root/*.deb >/dev/null
curl -fsSL "https://github.com/containernetworking/plugins/releases/download/v$cni/cni-plugins-linux-amd64-v$cni.tgz" |
    tar -xz -C /opt/cni/bin

cat >/etc/containerd/config.toml <<'CONF'
version = 2
[plugins."io.containerd.grpc.v1.cri"]
restrict_oom_score_adj = true
sandbox_image = "registry.k8s.io/pause:3.10"
cni.bin_dir = "/opt/cni/bin"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = true }
[plugins."io.containerd.grpc.v1.cri".registry.mirrors."elsewhere.lab.test"]
endpoint = ["https://registry.lab.test"]
CONF
systemctl restart containerd
systemctl enable --quiet kubelet
sysctl -q net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1

keys=/etc/own-etcd
for name in etcd-ca etcd-server apiserver-etcd-client; do
    kubeadm init phase certs $name --cert-dir $keys --kubernetes-version "$kubernetes" >/dev/null
done
ctr -n own images pull "registry.k8s.io/etcd:$etcd" >/dev/null
ctr -n own run -d --null-io --net-host --mount type=bind,src=$keys,dst=$keys,options=rbind:ro "registry.k8s.io/etcd:$etcd" etcd \
    etcd --data-dir /data --listen-client-urls "https://$address:2379" --advertise-client-urls "https://$address:2379" \
    --cert-file $keys/etcd/server.crt --key-file $keys/etcd/server.key \
    --client-cert-auth --trusted-ca-file $keys/etcd/ca.crt
mkdir -p /etc/kubernetes/pki/etcd
cp $keys/etcd/ca.crt /etc/kubernetes/pki/etcd
cp $keys/apiserver-etcd-client.* /etc/kubernetes/pki

kubeadm init --config /dev/stdin >/dev/null <<CONF
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
nodeRegistration: {taints: []}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$kubernetes
networking: {podSubnet: 10.244.0.0/16}
etcd:
  external:
    endpoints: ["https://$address:2379"]
    caFile: /etc/kubernetes/pki/etcd/ca.crt
    certFile: /etc/kubernetes/pki/apiserver-etcd-client.crt
    keyFile: /etc/kubernetes/pki/apiserver-etcd-client.key
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}
evictionHard: {nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
imageGCHighThresholdPercent: 100
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
conntrack: {maxPerCore: 0}
CONF
