# shellcheck shell=sh
# Gives a host one of each problem that a real one may have.

mount -o remount,bind,noexec /opt
mount -o remount,bind,noexec /var
mount --bind -o ro /usr/local /usr/local
mkdir -p /run/layers/lower /run/layers/upper /var/lib/containerd
mount -t overlay -o lowerdir=/run/layers/lower:/run/layers/upper overlay /var/lib/containerd

echo 'nameserver 127.0.0.1' >/etc/resolv.conf
ip route delete default

install -D /dev/null /var/lib/etcd/snapshot.db
install -D /dev/null /etc/kubernetes/manifests/kube-scheduler.yaml
install -D /dev/null /etc/cni/net.d/10-calico.conflist

rm /usr/sbin/losetup
systemd-run -q systemd-socket-activate -l 8081 true
systemd-run -q --unit fapolicyd sleep infinity
printf '%s\n' '#!/bin/sh' 'echo 32' >/usr/bin/getconf
