# shellcheck shell=sh
# boot_wait_for_api URL: waits for this host's API server, and says why it is down.

boot_wait_for_api() {
    began=$(date +%s)
    read -r uptime _ </proc/uptime
    started=$(systemctl show -p ActiveEnterTimestampMonotonic --value kubelet)
    # A kubelet that has only just started needs time. Under an old one, waiting is of little use.
    limit=20
    [ $((${uptime%.*} - ${started:-0} / 1000000)) -gt 120 ] || limit=120
    [ -e /etc/kubernetes/manifests/kube-apiserver.yaml ] || limit=0
    until boot_is_ready "$1"; do
        if [ $(($(date +%s) - began)) -ge $limit ]; then
            for manifest in kube-apiserver etcd; do
                [ -e /etc/kubernetes/manifests/$manifest.yaml ] ||
                    echo "/etc/kubernetes/manifests/$manifest.yaml is missing"
            done
            curl -gsk -m 3 --noproxy '*' "$1?verbose" | grep -F '[-]' || true
            log=$(find /var/log/pods -path '*_kube-apiserver-*' -name '*.log' | sort -V | tail -n 1)
            [ -z "$log" ] || tail -n 8 "$log" | cut -c1-300
            boot_time_out "the API server is down: $1 was not ready within $limit seconds" \
                "nothing was reset; see \`journalctl -u kubelet\` and /var/log/pods on the host, and check that most control planes are running"
        fi
        sleep 0.5
    done
}
