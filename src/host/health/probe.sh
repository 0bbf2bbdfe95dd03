# shellcheck shell=sh
# Prints how a member is doing, in sections like those of facts.sh. It changes nothing. Follows
# last_error.sh and reboot_due.sh. The arguments are further folders whose disks matter.

printf '\n== disks\n'
for folder in / /etc/kubernetes /var/lib/kubelet /var/lib/containerd /var/lib/containers /var/lib/etcd /var/log "$@"; do
    [ -d "$folder" ] || continue
    # The third column is the free space, the fourth and fifth the shares of blocks and inodes in use.
    df -k --output=target,size,avail,pcent,ipcent "$folder" | tail -n 1
done

units="containerd crio kubelet keepalived boot-balancer"
others=$(systemctl list-units --plain --no-legend --state=auto-restart | cut -d ' ' -f 1)
printf '\n== uptime\n'
cut -d . -f 1 /proc/uptime
printf '\n== units\n'
# shellcheck disable=SC2086 # One argument for each unit.
systemctl show -p Id,UnitFileState,ActiveState,SubState,NRestarts,ActiveEnterTimestampMonotonic -- $units $others
for unit in $units $others; do
    [ "$(systemctl show -p NRestarts --value -- "$unit")" != 0 ] || [ "$(systemctl is-active -- "$unit")" = failed ] || continue
    printf '\n== error %s\n' "${unit%.service}"
    boot_last_errors "$unit" | sed 's/^@cause //' | grep . || journalctl --no-pager -o cat -n 1 -u "$unit" | cut -c1-400
done

for pod in etcd kube-apiserver kube-controller-manager kube-scheduler; do
    ! grep -qsx "$(printf %.15s $pod)" /proc/[0-9]*/comm || continue
    printf '\n== stopped %s\n' $pod
    if [ ! -e /etc/kubernetes/manifests/$pod.yaml ]; then
        echo "/etc/kubernetes/manifests/$pod.yaml is missing"
        continue
    fi
    log=$(find /var/log/pods/kube-system_$pod-* -name '*.log' -printf '%T@ %p\n' 2>/dev/null | sort -n | tail -n 1)
    [ -z "$log" ] || { grep -E 'Error: |command failed|"fatal"' "${log#* }" || tail -n 1 "${log#* }"; } |
        tail -n 1 | cut -d ' ' -f 4- | cut -c1-400
done

printf '\n== reboot\n'
! boot_reboot_is_due || echo due
printf '\n== end\n'
