# shellcheck shell=sh
# Reads how somebody else set Kubernetes up on a host, as sections that start with "== NAME".
# It changes nothing.

section() { printf '\n== %s\n' "$1"; }
show() { [ ! -r "$2" ] || { section "$1" && cat "$2"; }; }

boot_read_layout() {
    section signs
    for path in /etc/eks /home/kubernetes/bin /etc/kubernetes/azure.json; do
        [ ! -e $path ] || echo $path
    done
    pid=$(systemctl show -p MainPID --value kubelet)
    if [ "${pid:-0}" -gt 0 ]; then
        section kubelet-command
        tr '\0' '\n' <"/proc/$pid/cmdline"
    fi
    show kubeadm-flags /var/lib/kubelet/kubeadm-flags.env
    section own-flags
    cat /etc/default/kubelet /etc/sysconfig/kubelet 2>/dev/null || true
    show kubelet-config /var/lib/kubelet/config.yaml
    show instance-config /var/lib/kubelet/instance-config.yaml
    section kubeadm
    kubeadm version -o short 2>/dev/null || true
    section kubectl
    command -v kubectl || true
    for pod in etcd kube-apiserver kube-controller-manager kube-scheduler; do
        show "pod $pod" /etc/kubernetes/manifests/$pod.yaml
    done
    [ ! -e /etc/kubernetes/kubelet.env ] || boot_read_kubespray
    section end
}

boot_read_kubespray() {
    show kubespray-kubelet /etc/kubernetes/kubelet-config.yaml
    section kubespray-server
    sed -n 's|^ *server: *https://||p' /etc/kubernetes/kubelet.conf
    show kubespray-containerd /etc/containerd/config.toml
    section containerd-defaults
    containerd config default 2>/dev/null || true
    pid=$(systemctl show -p MainPID --value etcd)
    if [ "${pid:-0}" -gt 0 ]; then
        show kubespray-etcd /etc/etcd.env
        section kubespray-etcd-version
        # Under Docker, the unit's program is a shell.
        case $(readlink "/proc/$pid/exe") in */etcd*) "/proc/$pid/exe" --version | sed -n 's/^etcd Version: //p' ;; esac
    fi
}

# boot_generate_pods, with kubeadm's configuration on stdin: the manifests that kubeadm would write.
# It writes them in memory, behind a mount that no other process sees.
boot_generate_pods() {
    # shellcheck disable=SC2016
    unshare -m sh -ec '
        folder=/etc/kubernetes/manifests
        mount -t tmpfs tmpfs $folder
        cat >$folder/.config
        kubeadm init phase control-plane all --config $folder/.config >&2
        kubeadm init phase etcd local --config $folder/.config >&2
        for file in "$folder"/*.yaml; do
            printf "\n== pod %s\n" "$(basename "$file" .yaml)"
            cat "$file"
        done'
}

# boot_read_files PATH...: each plain file at or below a path, after its mode, owner and size.
# A link is left out, since something else keeps its target up to date.
boot_read_files() {
    for path; do
        [ ! -e "$path" ] || find "$path" -xdev -type f
    done | sort -u | head -n 201 | while IFS= read -r file; do
        section "file $file"
        stat -L -c '%a %u:%g %s' -- "$file"
        [ "$(stat -L -c %s -- "$file")" -gt 1048576 ] || base64 -w 0 -- "$file"
    done
}
