# shellcheck shell=sh disable=SC2154
# Moves a host from Kubespray's layout to boot's, and back. Follows lib.sh, etcd's gateway.sh and
# the functions of reconfigure/.

boot_saved=$boot_state/kubespray/saved
boot_retired=$boot_state/kubespray/retired
boot_pods="kube-apiserver kube-controller-manager kube-scheduler"

# The files that the move changes without boot_claim, apart from the static pods.
boot_unclaimed() {
    for name in admin super-admin kubelet; do echo /etc/kubernetes/$name.conf; done
    echo "$boot_state/node.json $boot_state/sealed.sums"
}

# Every other file that a later step replaces is kept by boot_claim, so the list of those is enough.
boot_save_layout() {
    rm -rf --one-file-system "$boot_saved"
    for path in $(boot_unclaimed) "$boot_manifests"/*.yaml; do
        [ ! -e "$path" ] || boot_copy "$path" "$boot_saved$path"
    done
    { cat "$boot_state/files" 2>/dev/null || true; } | boot_write "$boot_saved/claimed" 600
    cp -a "$boot_state/sealed" "$boot_saved/sealed"
    sync -f "$boot_saved"
    : | boot_write "$boot_state/pending/kubespray-saved" 600
}

# boot_keep_lines UNIT PATTERN: Kubespray's units have lines that boot's lack, for kube_reserved, the
# kubelet's hardening, and the limits that containers inherit.
boot_keep_lines() {
    unit=/etc/systemd/system/$1.service
    ! grep -qsxF "$unit" "$boot_state/files" && lines=$(grep -sE "^($2)=" "$unit") || return 0
    boot_claim "$unit.d/50-kubespray.conf"
    printf '%s\n' "# Written by boot, from Kubespray's unit." '[Service]' "$lines" |
        boot_write "$unit.d/50-kubespray.conf" 644
}

# boot_write_kubelet_files, with kubeadm's configuration on stdin.
boot_write_kubelet_files() (
    config=$boot_run/kubeadm-kubelet.yaml
    boot_write "$config" 600
    trap 'rm -f "$config"' EXIT
    boot_staged_phase /var/lib/kubelet kubelet-start --config "$config"
    boot_keep_lines kubelet 'ExecStartPre|IPAddressAllow|IPAddressDeny'
    boot_keep_lines containerd 'Slice|Limit[A-Z]+'
)

boot_is_healthy() { boot_etcd /health -m 8 2>/dev/null | grep -q '"health":"true"'; }

boot_await_member() {
    deadline=$(($(date +%s) + 240))
    until boot_is_healthy; do
        [ "$(date +%s)" -lt $deadline ] || boot_time_out "etcd was not healthy within 240 seconds"
        sleep 0.5
    done
}

# boot_move_etcd FOLDER, with kubeadm's configuration on stdin. The unit stays enabled until the pod has its
# manifest, so a power cut leaves one of them to start. They cannot both run, since they need the same ports.
boot_move_etcd() (
    config=$boot_run/kubeadm.yaml
    boot_write "$config" 600
    trap 'rm -f "$config"' EXIT
    # On any other folder, the pod would start a second, empty cluster.
    data=$(sed -n 's/^ETCD_DATA_DIR=//p' /etc/etcd.env | tr -d "\"'")
    if [ ! -d "$1/member" ] || [ "$(readlink -f "$1")" != "$(readlink -f "$data")" ]; then
        boot_fail "etcd.service keeps its data in $data, and the pod would look in $1" "correct etcd.local.dataDir in cluster.toml"
    fi
    # A later minor version would change the data, and leave no way back.
    now=$(boot_etcd /version -m 8 | sed -n 's/.*"etcdserver":"\([0-9]*\.[0-9]*\).*/\1/p')
    new=$(kubeadm config images list --config "$config" | sed -n 's|.*/etcd:v\?\([0-9]*\.[0-9]*\).*|\1|p')
    [ -z "$new" ] || [ "$new" = "${now:-$new}" ] ||
        boot_fail "etcd.service runs $now, and the pod would run $new" "keep it at $now with etcd.local.imageTag until every host has moved"
    for name in etcd-server etcd-peer etcd-healthcheck-client apiserver-etcd-client; do
        boot_staged_phase /etc/kubernetes/pki certs $name --config "$config"
    done
    is_resumed=
    [ ! -e "$boot_manifests/etcd.yaml" ] || is_resumed=yes
    echo "@activity stopping etcd.service"
    systemctl stop etcd
    : >"$boot_run/stamp"
    boot_staged_phase "$boot_manifests" etcd local --config "$config"
    sync -d "$boot_manifests"
    systemctl disable --quiet etcd
    sync -f /etc/systemd
    # After a power cut, the pod may have crashed for as long as the unit had its ports.
    # shellcheck disable=SC2034 # boot_await reads it.
    [ -z "$is_resumed" ] || boot_killed=yes
    boot_await etcd "$boot_run/stamp"
    boot_await_member
    boot_await kube-apiserver
)

# Going back restarts this member of etcd, which the others must be able to do without.
boot_require_spare() {
    [ -e "$boot_manifests/etcd.yaml" ] && boot_is_healthy || return 0
    others=$(boot_etcd /v3/cluster/member/list -m 8 -d '{}' | grep -o 'https://[^"]*:2379') ||
        boot_fail "cannot list etcd's members, so this host stays as it is" "run the same command again"
    for other in $others; do
        # shellcheck disable=SC2034 # boot_etcd reads it.
        (etcd_url=$other && boot_is_healthy) ||
            boot_fail "etcd's member at $other is down, so this host stays as it is" "mend that member, then run the same command again"
    done
}

# The unit needs neither the kubelet nor the runtime, so it comes back before they do.
boot_restore_etcd() {
    pids=$(boot_pids etcd)
    systemctl enable --quiet etcd
    rm -f "$boot_manifests/etcd.yaml"
    # shellcheck disable=SC2016,SC2086 # One argument for each process.
    [ -z "$pids" ] || timeout 30 sh -c 'sleep 1; kill "$@"; for pid; do while [ -e "/proc/$pid" ]; do sleep 0.3; done; done' sh $pids ||
        kill -KILL $pids || true
    systemctl reset-failed etcd 2>/dev/null || true
    systemctl start --no-block etcd
    boot_await_member
}

# boot_restore_layout KEYS: the API server's encryption keys stay, since it may have written with a new one.
boot_restore_layout() {
    echo "@activity putting Kubespray's layout back"
    if [ -e "$boot_state/pending/kubespray-etcd" ]; then
        boot_require_spare
        boot_restore_etcd
    fi
    had_runtime=$(boot_digest_of_runtime)
    { grep -vxF -f "$boot_saved/claimed" -e "$1" "$boot_state/files" || true; } >"$boot_run/claimed"
    while IFS= read -r path; do
        # Until its own manifest is back, the API server needs etcd's CA at kubeadm's path.
        case $path in /etc/kubernetes/pki/etcd/*) ;; *) boot_release "$path" ;; esac
    done <"$boot_run/claimed"
    # shellcheck disable=SC2046 # One argument for each file.
    boot_put_back "$boot_saved" $(boot_unclaimed)
    rm -rf --one-file-system "$boot_state/installed" "$boot_state/sealed" "$boot_run/rollback" "$boot_run"/restart/*
    cp -a "$boot_saved/sealed" "$boot_state/sealed"
    systemctl daemon-reload
    if [ "$had_runtime" != "$(boot_digest_of_runtime)" ] || systemctl is-failed --quiet containerd; then
        boot_restart restart containerd
    fi
    boot_restart restart kubelet
    boot_await_kubelet
    # shellcheck disable=SC2034 # boot_replace reads it.
    forced=
    for pod in $boot_pods; do
        [ ! -e "$boot_manifests/$pod.yaml" ] || boot_replace "$pod" '' boot_put_back "$boot_saved" "$boot_manifests/$pod.yaml"
    done
    boot_refresh_kube_proxy
    rm -f "$boot_state/pending/reconfigure" "$boot_state/pending/kubespray-saved"
    echo "@notice the host has Kubespray's layout again"
}

# Under Kubespray, a control plane's kube-proxy follows that host's own API server, and waits up to a
# minute after an outage before it asks again. Meanwhile it would send requests to the pods that the
# next drain removes. A new kube-proxy asks at once, and the old one's rules serve until then.
boot_refresh_kube_proxy() {
    [ -e "$boot_manifests/kube-apiserver.yaml" ] || return 0
    old=$(boot_pids kube-proxy)
    [ -n "$old" ] || return 0
    echo "@activity restarting kube-proxy"
    # shellcheck disable=SC2086 # One argument for each process.
    kill $old || true
    # By the end of this loop, even the old one would have asked again.
    for _ in $(seq 90); do
        sleep 1
        new=$(boot_pids kube-proxy)
        # shellcheck disable=SC2086
        if ! boot_alive $old && ss -Htnp state established | grep -qF "pid=${new:-none},"; then
            # It writes its rules within a second of reading the Services.
            sleep 2
            return
        fi
    done
    echo "@warning kube-proxy has not reached the API 90 seconds after its restart"
}

boot_digest_of_runtime() {
    { cat /usr/local/bin/containerd /etc/containerd/config.toml /etc/systemd/system/containerd.service 2>/dev/null || true; } | sha256sum
}

# boot_set_aside PATH...
boot_set_aside() {
    for path; do
        [ -e "$path" ] || continue
        boot_copy "$path" "$boot_retired$path"
        rm -f -- "$path"
    done
}

# Prints the programs that are connected to the balancer which the kubelet used to use.
boot_proxy_users() {
    port=$(sed -n 's/^ *server: .*:\([0-9]*\)$/\1/p' "$boot_saved/etc/kubernetes/kubelet.conf" 2>/dev/null || true)
    sockets=$(ss -Htnp state established "( dst 127.0.0.1 or dst [::1] ) and dport = :${port:-6443}") || return
    printf '%s\n' "$sockets" | sed 's/.*users:(("\([^"]*\)".*/\1/' | sort -u | xargs
}

# A pod network such as Cilium may have been told to use it, and would lose the API.
boot_retire_proxy() {
    for _ in $(seq 30); do
        users=$(boot_proxy_users) || boot_fail "cannot tell whether $1 is in use" "see that ss, of iproute2, runs on the host"
        if [ -z "$users" ]; then
            boot_set_aside "$1"
            return
        fi
        sleep 1
    done
    echo "@warning $1 stays, since it is in use by: $users; point that at boot's balancer, then delete the file"
}

boot_retire_layout() {
    # From here on there is no way back, so no run may try one.
    : | boot_write "$boot_state/pending/kubespray-leftovers" 600
    rm -f "$boot_state/pending/kubespray"
    sync -d "$boot_state/pending"
    units=/etc/systemd/system
    [ ! -e $units/k8s-certs-renew.timer ] || systemctl disable --now --quiet k8s-certs-renew.timer
    boot_set_aside $units/k8s-certs-renew.timer $units/k8s-certs-renew.service \
        /etc/kubernetes/kubelet.env /etc/kubernetes/kubelet-config.yaml /etc/kubernetes/kubeadm-config.yaml
    if [ -e "$boot_state/pending/kubespray-etcd" ] && [ -e "$boot_manifests/etcd.yaml" ]; then
        boot_set_aside $units/etcd.service /etc/etcd.env
    fi
    systemctl daemon-reload
    boot_refresh_kube_proxy
    for proxy in "$boot_manifests/nginx-proxy.yml" "$boot_manifests/haproxy.yml"; do
        [ ! -e "$proxy" ] || boot_retire_proxy "$proxy"
    done
    rm -rf --one-file-system "$boot_saved"
    for mark in saved etcd leftovers; do rm -f "$boot_state/pending/kubespray-$mark"; done
}
