#!/bin/bash
# The baseline's work on one host, as root: everything that comes before kubeadm init or join.
# Needs ROLE, KUBERNETES, CONTAINERD, RUNC, CNI and ETCD; with a VIP, also VIP, ADDRESS and PEERS.
set -euo pipefail
export PATH=/usr/local/sbin:/usr/local/bin:$PATH DEBIAN_FRONTEND=noninteractive

work=$(mktemp -d -p /var/tmp)
trap 'rm -r "$work"' EXIT
cd "$work"

# fetch URL CHECKSUM-URL
fetch() {
  local name=${1##*/} digest
  curl -fsSL -o "$name" "$1" -o "$name.sum" "$2"
  digest=$(awk -v name="$name" 'length($1) == 64 && (NF == 1 || $2 == name) { print $1 }' "$name.sum")
  sha256sum --check --quiet <<<"$digest  $name"
}

packages() {
  apt-get update -qq
  apt-get install -qqy --no-install-recommends iptables ${VIP:+keepalived} >/dev/null
  [[ -n ${VIP-} ]] || return 0
  cat >/etc/keepalived/keepalived.conf <<CONF
vrrp_script api {
  script "/usr/bin/curl -fsk --max-time 2 -o /dev/null https://127.0.0.1:6443/livez"
  interval 1
  fall 5
  weight 50
}
vrrp_instance api {
  interface $(ip -o address show to "$ADDRESS" | awk '{ print $2 }')
  virtual_router_id 51
  priority $([[ $PEERS == "$ADDRESS",* ]] && echo 110 || echo 100)
  unicast_src_ip $ADDRESS
  unicast_peer {
$(tr , '\n' <<<"$PEERS" | grep -vxF "$ADDRESS")
  }
  virtual_ipaddress {
    $VIP
  }
  track_script {
    api
  }
}
CONF
  systemctl enable --quiet keepalived
  systemctl restart keepalived
}

runtime() {
  local url=https://github.com/containerd/containerd/releases/download/v$CONTAINERD/containerd-static-$CONTAINERD-linux-amd64.tar.gz
  fetch "$url" "$url.sha256sum"
  tar -xzf "${url##*/}" -C /usr/local
  url=https://github.com/opencontainers/runc/releases/download/v$RUNC
  fetch "$url/runc.amd64" "$url/runc.sha256sum"
  install runc.amd64 /usr/local/sbin/runc
}

plugins() {
  local url=https://github.com/containernetworking/plugins/releases/download/v$CNI/cni-plugins-linux-amd64-v$CNI.tgz
  fetch "$url" "$url.sha256"
  mkdir -p /opt/cni/bin
  tar -xzf "${url##*/}" -C /opt/cni/bin
}

kubernetes() {
  local name url names=(kubeadm kubelet)
  [[ $ROLE == worker ]] || names+=(kubectl)
  for name in "${names[@]}"; do
    url=https://dl.k8s.io/release/v$KUBERNETES/bin/linux/amd64/$name
    fetch "$url" "$url.sha256"
    chmod 755 "$name"
    mv "$name" /usr/local/bin
  done
}

pids=()
for job in packages runtime plugins kubernetes; do
  "$job" &
  pids+=($!)
done
for pid in "${pids[@]}"; do wait "$pid"; done

[[ -d /proc/sys/net/bridge ]] || modprobe br_netfilter
printf '%s = 1\n' net.ipv4.ip_forward net.bridge.bridge-nf-call-ip{,6}tables >/etc/sysctl.d/90-kubernetes.conf
sysctl -q -p /etc/sysctl.d/90-kubernetes.conf

mkdir -p /etc/containerd
cat >/etc/containerd/config.toml <<CONF
version = 3
[plugins."io.containerd.cri.v1.images".pinned_images]
sandbox = "$(kubeadm config images list --kubernetes-version "$KUBERNETES" | grep /pause:)"
[plugins."io.containerd.cri.v1.runtime"]
restrict_oom_score_adj = true
cni.bin_dirs = ["/opt/cni/bin"]
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.SystemdCgroup = true
CONF
cat >/etc/systemd/system/containerd.service <<'UNIT'
[Service]
Type=notify
ExecStart=/usr/local/bin/containerd
Delegate=yes
KillMode=process
Restart=always
TasksMax=infinity
[Install]
WantedBy=multi-user.target
UNIT
cat >/etc/systemd/system/kubelet.service <<'UNIT'
[Unit]
After=containerd.service
StartLimitIntervalSec=0
[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=/usr/local/bin/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
  --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS
Restart=always
RestartSec=10
[Install]
WantedBy=multi-user.target
UNIT
systemctl enable --quiet containerd kubelet
systemctl start containerd

[[ $ROLE == worker ]] || kubeadm config images pull --config /dev/stdin >/dev/null <<CONF
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$KUBERNETES
etcd: {local: {imageTag: $ETCD}}
CONF
