# shellcheck shell=sh disable=SC2154
# boot_upgrade ARGUMENT...: runs kubeadm's upgrade. Follows lib.sh.

boot_upgrade() {
    log=$boot_state/kubeadm.log
    rm -f "$boot_run/kubeadm.ok"
    { kubeadm "$@" && : >"$boot_run/kubeadm.ok"; } 2>&1 | (umask 077 && tee "$log")
    if [ ! -e "$boot_run/kubeadm.ok" ]; then
        { grep -F '[ERROR' "$log" || grep -i '^error' "$log" || tail -n 1 "$log"; } |
            head -n 5 | sed 's/^[[:space:]]*/@cause /'
        exit 1
    fi
    # Each upgrade leaves a copy of etcd's data here, and nothing else removes it.
    rm -rf --one-file-system /etc/kubernetes/tmp/kubeadm-backup-*
    find /etc/kubernetes /var/lib/kubelet/*.* -type f -exec sync {} + || true
}
