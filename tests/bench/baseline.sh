#!/bin/bash
# What boot is measured against: a shell script that builds a cluster on lab hosts with plain kubeadm.
# It ends when every node is Ready and DNS is up.
set -euo pipefail
shopt -s inherit_errexit

if (($# < 2 || $# > 3)); then
  echo "usage: baseline.sh FOLDER CONTROL-PLANE,... [WORKER,...]" >&2
  exit 2
fi
here=$(dirname "$(readlink -f "$0")")
folder=$1
IFS=, read -ra planes <<<"$2"
IFS=, read -ra workers <<<"${3-}"
first=${planes[0]}
pods=10.244.0.0/16
# shellcheck source=tests/bench/remote.sh
. "$here/remote.sh"
address() { "${ssh[@]}" -G "$1" | sed -n 's/^hostname //p'; }
setting() { sed -n "/^\[$1\]/,/^$/s/.*\b$2 = \"\([^\"]*\)\".*/\1/p" "$folder/cluster.toml"; }

pids=()
background() {
  "$@" &
  pids+=($!)
}
finish() {
  local pid
  for pid in "${pids[@]}"; do wait "$pid"; done
  pids=()
}

kubernetes=$(sed -n 's/^kubernetes = "v\?\(.*\)"/\1/p' "$folder/cluster.toml")
etcd=$(setting kubeadm.cluster imageTag)
versions="KUBERNETES=$kubernetes ETCD=$etcd CONTAINERD=$(setting containerd version)"
versions+=" RUNC=$(setting containerd runc_version) CNI=$(setting containerd cni_plugins_version)"
endpoint=$(address "$first")
vip=
if ((${#planes[@]} > 1)); then
  endpoint=${endpoint%.*}.250 # what `lab addr vip` prints
  vip="VIP=$endpoint PEERS=$(for host in "${planes[@]}"; do address "$host"; done | paste -sd,)"
fi
token=$(openssl rand -hex 3).$(openssl rand -hex 8)
certificate_key=$(openssl rand -hex 32)

prepare() { on "$1" "$versions" "${@:2}" bash -s <"$here/prepare-host.sh"; }

for host in "${planes[@]}"; do background prepare "$host" ROLE=control-plane "$vip" "ADDRESS=$(address "$host")"; done
for host in "${workers[@]}"; do background prepare "$host" ROLE=worker; done
finish

on "$first" kubeadm init --config /dev/stdin ${vip:+--upload-certs} >/dev/null <<CONF
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: $token}]
certificateKey: "$certificate_key"
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$kubernetes
controlPlaneEndpoint: $endpoint:6443
networking: {podSubnet: $pods}
etcd: {local: {imageTag: $etcd}}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}
evictionHard: {nodefs.available: 0%, nodefs.inodesFree: 0%, imagefs.available: 0%}
imageGCHighThresholdPercent: 100
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
mode: iptables
conntrack: {maxPerCore: 0}
CONF

sed "s|{{ cluster.endpoint }}|$endpoint:6443|; s|{% for subnet.*endfor %}|$pods|" "$folder"/addons/lab-network/*.yaml |
  kubectl apply -f - >/dev/null
ca_hash=$(on "$first" cat /etc/kubernetes/pki/ca.crt | openssl x509 -pubkey -noout |
  openssl pkey -pubin -outform der | sha256sum | head -c 64)

join() {
  on "$1" kubeadm join "$endpoint:6443" --token "$token" --discovery-token-ca-cert-hash "sha256:$ca_hash" "${@:2}" \
    </dev/null >/dev/null
}

for host in "${workers[@]}"; do background join "$host"; done
# etcd takes one new member at a time.
for host in "${planes[@]:1}"; do join "$host" --control-plane --certificate-key "$certificate_key"; done
finish

kubectl wait --for=condition=Ready nodes --all --timeout=5m >/dev/null
kubectl -n kube-system rollout status deployment/coredns --timeout=5m >/dev/null
