# shellcheck shell=sh
# Prints what boot needs to know about a host, as sections that start with "== NAME".
# It changes nothing, and prefers built-ins, since it runs on every host in every run.

section() { printf '\n== %s\n' "$1"; }

show() {
    [ -r "$2" ] || return 0
    section "$1"
    while IFS= read -r line || [ -n "$line" ]; do printf '%s\n' "$line"; done <"$2"
}

# First, so that nothing below is from the middle of a job that has ended by the last line.
section busy
[ ! -e /run/boot/job.lock ] || flock -n -s /run/boot/job.lock true || echo yes
section time
date +%s
section uname
uname -nrm
show os-release /etc/os-release
show machine-id /etc/machine-id
show boot-id /proc/sys/kernel/random/boot_id
show resolv.conf /etc/resolv.conf
show selinux /sys/fs/selinux/enforce
show apparmor /sys/module/apparmor/parameters/enabled
show cgroup-controllers /sys/fs/cgroup/cgroup.controllers
section cpus
nproc
section memory
read -r line </proc/meminfo && echo "$line"
show swaps /proc/swaps
section swap-sources
[ ! -r /etc/fstab ] || while read -r device _ type _ || [ -n "$device" ]; do
    case $type:$device in swap:[!#]*) printf 'fstab %s\n' "$device" ;; esac
done </etc/fstab
for link in /etc/systemd/system/*.wants/*swap* /etc/systemd/system/*.requires/*.swap \
    /etc/systemd/system/*.wants/zram-config.service; do
    case ${link##*/} in
    *.swap | zramswap.service | zram-swap.service | zram-config.service | dphys-swapfile.service | systemd-swap.service)
        [ -e "$link" ] && printf 'unit %s\n' "${link##*/}" ;;
    esac
done
[ -L /etc/systemd/system/swap.target ] || for link in /run/systemd/generator*/swap.target.*/*.swap; do
    [ -L "$link" ] && printf 'generated %s\n' "${link##*/}"
done
show ufw /etc/ufw/ufw.conf
section accepting-ra
for link in /proc/sys/net/ipv6/conf/*; do
    [ -d "$link" ] || continue
    # dash gets only the first digit of such a file, and reports a failure.
    read -r accept <"$link/accept_ra"
    read -r forward <"$link/forwarding"
    case $accept$forward in 10 | 2?) echo "${link##*/}" ;; esac
done
section disk
df -Pk /var/lib
section addresses
ip -o addr show scope global
section routes
ip -o -4 route show default
ip -o -6 route show default
section listening
awk '$4 == "0A" { print $2 }' /proc/net/tcp /proc/net/tcp6

section programs
for program in curl wget tar gzip ip iptables conntrack modprobe keepalived haproxy skopeo bash \
    apt-get dnf zypper apparmor_parser semanage firewall-cmd ufw helm \
    unattended-upgrade dnf-automatic needs-restarting dnf5 \
    awk find flock losetup mount nsenter unshare xargs; do
    command -v "$program" >/dev/null && echo "$program"
done

section paths
for path in /run/systemd/system /run/systemd/resolve/resolv.conf \
    /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/ca-bundle.pem \
    /etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem /usr/share/selinux/packages/container.pp* \
    /usr/share/selinux/packages/*/container.pp* /sys/module/overlay /proc/sys/net/bridge \
    /sys/module/ip_vs* /sys/module/nf_conntrack /var/snap/microk8s/current \
    /run/containerd/containerd.sock /run/crio/crio.sock /run/cri-dockerd.sock \
    /opt/cni/bin/bridge /opt/cni/bin/host-local /opt/cni/bin/loopback /opt/cni/bin/portmap \
    /etc/kubernetes/kubelet.conf /etc/kubernetes/admin.conf /etc/kubernetes/pki/ca.key \
    /etc/kubernetes/manifests/kube-apiserver.yaml /etc/kubernetes/manifests/etcd.yaml \
    /var/lib/etcd/member /var/lib/kubelet/pki/kubelet.key /var/lib/rancher/k3s \
    /var/lib/rancher/rke2 /var/lib/k0s /var/lib/kubelet/pki/kubelet-server-current.pem \
    /usr/lib/systemd/system/kubelet.service.d/10-kubeadm.conf \
    /etc/systemd/system/kubelet.service.d/10-kubeadm.conf \
    /etc/kubernetes/bootstrap-kubelet.conf /etc/kubernetes/super-admin.conf \
    /etc/kubernetes/controller-manager.conf /etc/kubernetes/scheduler.conf \
    /etc/kubernetes/manifests/kube-controller-manager.yaml /etc/kubernetes/manifests/kube-scheduler.yaml \
    /etc/kubernetes/pki/ca.crt /etc/kubernetes/pki/apiserver.crt \
    /var/lib/kubelet/pki/kubelet-client-current.pem /etc/cni/net.d/* /etc/resolv.conf \
    /lib/systemd/system/containerd.service /lib/systemd/system/docker.service \
    /proc/config.gz /boot/config-* /lib/modules/*/config /lib/modules/*/kernel/net/bridge/br_netfilter.ko* \
    /sys/module/vxlan /usr/lib/systemd/system/dnf*-automatic*.timer \
    /usr/lib/systemd/system/os-update.timer /var/lib/boot /var/lib/boot/pending/* /var/lib/boot/rotation/* \
    /etc/kubernetes/pki/boot-encryption.yaml; do
    [ -e "$path" ] && printf '%s\n' "$path"
done

section units
systemctl show -p Id,LoadState,ActiveState,UnitFileState,Job kubelet containerd docker crio firewalld \
    ufw apparmor keepalived cloud-final fapolicyd NetworkManager boot-balancer

show record /var/lib/boot/node.json
show attempt /var/lib/boot/attempt
show attempt-error /var/lib/boot/attempt.error
show files /var/lib/boot/files
show ca /etc/kubernetes/pki/ca.crt
show kubelet-ca /etc/kubernetes/pki/kubelet-ca.crt
show kubelet-cert /var/lib/kubelet/pki/kubelet.crt

manifest=/etc/kubernetes/manifests/kube-apiserver.yaml
if [ -e $manifest ]; then
    section api
    api=$(sed -n "/advertise-address.endpoint:/ { s/.*: //; s/['\"]//g; p; }" $manifest)
    # One that is down refuses at once. One that is only busy must not be taken for it.
    ! boot_is_ready "https://$api/readyz" 15 || echo ready
fi

section end
