# shellcheck shell=sh
# Prints a host's part of a bug report, each file under a line "@@file NAME". It reads no key,
# kubeconfig or registry login, and none of the user's files.

file() {
    printf '\n@@file %s\n' "$1"
    shift
    "$@" 2>&1 | tail -n 2000 | cut -c1-2000
}

file system.txt sh -c 'cat /etc/os-release; uname -a; uptime; free -m; df -h -x overlay -x tmpfs; systemctl --failed --no-pager'
file network.txt sh -c 'ip address; ip route; ip -6 route; cat /etc/resolv.conf'
file kubelet.yaml cat /var/lib/kubelet/config.yaml
file kubelet-flags.env cat /var/lib/kubelet/kubeadm-flags.env
for unit in kubelet containerd crio keepalived boot-balancer; do
    systemctl cat $unit >/dev/null 2>&1 || continue
    file $unit.log journalctl --no-pager -n 2000 -u $unit
done
for pod in etcd kube-apiserver kube-controller-manager kube-scheduler kube-proxy; do
    manifest=/etc/kubernetes/manifests/$pod.yaml
    # A variable may hold anything.
    # shellcheck disable=SC2016 # It is awk's.
    [ ! -e $manifest ] || file $pod.yaml awk '
        { match($0, /^ */) }
        inside && (RLENGTH > depth || RLENGTH == depth && $1 == "-") { next }
        { inside = $1 == "env:" || $2 == "env:"; depth = RLENGTH + 2 * ($1 == "-") }
        inside { sub(/env:.*/, "env: (left out)") } 1' $manifest
    log=$(find /var/log/pods/kube-system_$pod-* -name '*.log' -printf '%T@ %p\n' 2>/dev/null | sort -n | tail -n 1)
    [ -z "$log" ] || file $pod.log cat "${log#* }"
done
