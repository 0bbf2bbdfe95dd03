# shellcheck shell=sh disable=SC2154
# Runs kubeadm so that its outcome is on the disk, whatever becomes of boot. Follows lib.sh.

# kubeadm does not flush its files.
boot_flush_kubeadm() {
    find /etc/kubernetes /var/lib/kubelet/pki /var/lib/kubelet/*.* -type f -exec sync -d {} + 2>/dev/null || true
}

# boot_logged ARGUMENT...: runs kubeadm. If it fails, this reports why, and leaves that in $error.
boot_logged() {
    log=$boot_state/kubeadm.log
    # kubeadm would copy these into the control plane's pods and kube-proxy.
    unset http_proxy https_proxy all_proxy no_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY NO_PROXY
    rm -f "$boot_run/kubeadm.ok"
    # A power cut must not take the files of an etcd that has begun to vote, or has upgraded its data.
    flusher=
    if [ "$1" != init ] && [ -e /etc/kubernetes/pki/ca.key ]; then
        (while sleep 0.5 && [ -e /proc/$$ ]; do boot_flush_kubeadm; done) >/dev/null 2>&1 &
        flusher=$!
    fi
    { kubeadm "$@" && : >"$boot_run/kubeadm.ok"; } 2>&1 | (umask 077 && tee "$log")
    [ -z "$flusher" ] || kill "$flusher" || true
    grep -o 'unknown field .*' "$log" | sort -u | sed 's/^/@warning kubeadm ignores a key in cluster.toml: /'
    if [ ! -e "$boot_run/kubeadm.ok" ]; then
        error=$({ grep -F '[ERROR' "$log" || grep -i '^error' "$log" || tail -n 1 "$log"; } | head -n 5)
        printf '%s\n' "$error" | sed 's/^[[:space:]]*/@cause /'
        # Past its preflight, kubeadm mostly fails by waiting for the kubelet.
        grep -qF '[ERROR' "$log" || boot_node_errors
        return 1
    fi
    # They must be on the disk before boot records them.
    boot_flush_kubeadm
}

# boot_kubeadm init|join ARGUMENT..., with the configuration on stdin.
boot_kubeadm() {
    config=$boot_run/kubeadm.yaml
    trap 'rm -f "$config"' EXIT
    boot_write "$config" 600
    rm -f "$boot_run/pre-kubeadm"
    if ! boot_logged "$@" --config "$config"; then
        if [ -e "$boot_state/attempt.error" ]; then
            [ "$error" = "$(cat "$boot_state/attempt.error")" ] ||
                sed 's/^[[:space:]]*/@cause the first attempt failed with: /' "$boot_state/attempt.error"
        else
            printf '%s\n' "$error" | boot_write "$boot_state/attempt.error" 600
        fi
        exit 1
    fi
}

# boot_end_attempt SEALED-FILE...: makes the host a member. Follows last_good.sh.
boot_end_attempt() {
    # The kubelet has moved the certificate that init embedded to the file that it renews. kubeadm's
    # own phase for this restarts the kubelet, which then holds back new pods' probes for 10 seconds.
    renewed=/var/lib/kubelet/pki/kubelet-client-current.pem login=/etc/kubernetes/kubelet.conf
    if [ -e $renewed ] && grep -qs client-key-data: $login; then
        pointed=$(sed -E "s,(client-(certificate|key))-data:.*,\1: $renewed," $login)
        printf '%s\n' "$pointed" | boot_write $login 600
    fi
    boot_keep_last_good "$@"
    rm -f "$boot_state/attempt" "$boot_state/attempt.error" "$boot_state"/pending/first-members-*
    sync -d "$boot_state"
}

# boot_clear_attempt init|join: removes what a failed attempt derived from its settings, which
# may have been mended since. The CAs stay, and so does any etcd data that holds an object.
# Follows components.sh.
boot_clear_attempt() {
    [ -e "$boot_state/attempt" ] ||
        boot_fail "the attempt has succeeded meanwhile" "nothing was cleared; run the same command again"
    together=$(find "$boot_state/pending" -name 'first-members-*')
    [ -n "$together" ] || echo "$1" | boot_write "$boot_state/attempt" 600
    ! systemctl cat kubelet >/dev/null 2>&1 || systemctl stop kubelet
    cd /etc/kubernetes 2>/dev/null || return 0
    leaves="apiserver apiserver-etcd-client apiserver-kubelet-client front-proxy-client
        etcd/server etcd/peer etcd/healthcheck-client"
    # A power cut can leave empty files and half pairs, which kubeadm will not replace.
    find . -maxdepth 2 -type f -empty \( -name '*.conf' -o -path './manifests/*.yaml' \) -delete
    for name in $leaves; do
        { [ -s "pki/$name.crt" ] && [ -s "pki/$name.key" ]; } || rm -f "pki/$name.crt" "pki/$name.key"
    done
    # This etcd may already be a voting member, without which the API that the join needs has no quorum.
    if [ "$1" = join ] && [ -e manifests/etcd.yaml ]; then
        boot_wake_kubelet || true
        return 0
    fi
    systemctl stop kubepods.slice 2>/dev/null || true
    rm -f admin.conf super-admin.conf controller-manager.conf scheduler.conf kubelet.conf \
        bootstrap-kubelet.conf manifests/etcd.yaml manifests/kube-apiserver.yaml \
        manifests/kube-controller-manager.yaml manifests/kube-scheduler.yaml \
        /var/lib/kubelet/pki/kubelet-client*
    for name in $leaves; do
        rm -f "pki/$name.crt" "pki/$name.key"
    done
    # A power cut can leave half of a pair that kubeadm was making. It has signed nothing in use.
    for pair in ca.crt:ca.key front-proxy-ca.crt:front-proxy-ca.key etcd/ca.crt:etcd/ca.key sa.pub:sa.key; do
        [ "$1" = join ] || { [ -s "pki/${pair%:*}" ] && [ -s "pki/${pair#*:}" ]; } ||
            rm -f "pki/${pair%:*}" "pki/${pair#*:}"
    done
    # A member that began with others may have voted, and they may hold objects that it lacks.
    [ -z "$together" ] || [ ! -d /var/lib/etcd/member/wal ] || return 0
    if [ -d /var/lib/etcd/member ]; then
        found=0
        grep -rqaF /registry/ /var/lib/etcd/member || found=$?
        [ $found -ne 1 ] || mv /var/lib/etcd/member "/var/lib/etcd/unused-$(date +%s)"
    fi
}

# boot_await_api URL ID: waits until the API answers this host and, unless ID is empty, knows that token.
# kubeadm would wait for both too, but for five minutes and in silence.
boot_await_api() {
    began=$(date +%s)
    while :; do
        answer=$(curl -gsSk -m 5 --noproxy '*' "$1/api/v1/namespaces/kube-public/configmaps/cluster-info" 2>&1) &&
            reached=yes || reached=
        [ -n "$2" ] || [ -z "$reached" ] || return 0
        case $answer in *"jws-kubeconfig-$2"*) return 0 ;; esac
        waited=$(($(date +%s) - began))
        [ -n "$reached" ] || [ $waited -lt 15 ] ||
            boot_fail "this host cannot reach the API at ${1#https://} (${answer#curl: })" \
                "allow TCP ${1##*:} from this host to the control planes, then run the same command again"
        if [ $waited -ge 90 ]; then
            printf '%s\n' "$answer" | head -n 8 | cut -c1-200
            boot_fail "$1 did not offer the join token within 90 seconds" \
                "check that it is this cluster's address, that kube-controller-manager runs, and that anonymous requests are allowed"
        fi
        sleep 0.3
    done
}
