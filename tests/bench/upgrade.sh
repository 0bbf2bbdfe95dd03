#!/bin/bash
# What boot's upgrade is measured against: the commands of kubeadm's upgrade guide, one node after
# another, on a cluster that baseline.sh has built.
set -euo pipefail
shopt -s inherit_errexit

if (($# != 4)); then
  echo "usage: upgrade.sh FOLDER VERSION CONTROL-PLANE,... WORKER,..." >&2
  exit 2
fi
folder=$1 version=v$2
IFS=, read -ra planes <<<"$3"
IFS=, read -ra workers <<<"$4"
first=${planes[0]}
# shellcheck source=tests/bench/remote.sh
. "$(dirname "$(readlink -f "$0")")/remote.sh"

# install HOST PROGRAM...
install() {
  on "$1" bash -es -- "$version" "${@:2}" <<'SCRIPT'
cd /usr/local/bin
for name in "${@:2}"; do
  url=https://dl.k8s.io/release/$1/bin/linux/amd64/$name
  curl -fsSL -o "$name.new" "$url"
  sha256sum --check --quiet <<<"$(curl -fsSL "$url.sha256")  $name.new"
  chmod 755 "$name.new"
  mv "$name.new" "$name"
done
SCRIPT
}

# A restarted API server may refuse a request or two.
patiently() {
  for _ in {1..60}; do
    "$@" && return
    sleep 1
  done
  return 1
}

# finish_node HOST PROGRAM...
finish_node() {
  patiently kubectl drain "$1" --ignore-daemonsets --delete-emptydir-data
  install "$@"
  on "$1" systemctl restart kubelet
  patiently kubectl wait "node/$1" "'--for=jsonpath={.status.nodeInfo.kubeletVersion}=$version'" --timeout=10s
  patiently kubectl wait "node/$1" --for=condition=Ready --timeout=10s
  patiently kubectl uncordon "$1"
}

for host in "${planes[@]}" "${workers[@]}"; do
  install "$host" kubeadm
  if [[ $host == "$first" ]]; then
    on "$host" kubeadm upgrade apply "$version" --yes
  else
    on "$host" kubeadm upgrade node
  fi
  if [[ " ${planes[*]} " == *" $host "* ]]; then finish_node "$host" kubelet kubectl; else finish_node "$host" kubelet; fi
done
