# shellcheck shell=sh disable=SC2154
# Changes a member's settings, and puts the previous files back if it does not come back healthy.
# Follows lib.sh, certificates.sh, staged.sh, last_good.sh, components.sh and unknown_keys.sh. The caller sets:
#   config, kubelet_config  files of kubeadm documents
#   checked                 the same as config, with this host's own kubelet settings merged in
#   kubelet                 non-empty to rewrite and restart the kubelet
#   pods, forced            static pods to rewrite; those to restart even if their manifest stays
#   certificates            kubeadm's names of the certificates to issue again
#   moved, was, endpoint    kubeconfigs to point from one endpoint to the other
#   etcd_data               etcd's folder
#   publish, addons         non-empty to update the cluster's ConfigMaps; kubeadm's add-ons to update
#   keys_file               the API server's encryption keys
#   new_key, keys_reloaded  non-empty if it will write with a key that its previous files lack; if it
#                           takes that file without a restart

boot_previous=$boot_state/previous
# Exists once the API server may have written with a key that a rollback would drop.
boot_key_used=$boot_previous/key-used
boot_kubelet_files="/var/lib/kubelet/config.yaml /var/lib/kubelet/kubeadm-flags.env /var/lib/kubelet/instance-config.yaml"

boot_generated() {
    for pod in $pods; do echo "$boot_manifests/$pod.yaml"; done
    for name in $certificates; do
        stem=/etc/kubernetes/pki/$(echo "$name" | sed 's|^etcd-|etcd/|')
        echo "$stem.crt $stem.key"
    done
    [ -z "$kubelet" ] || echo "$boot_kubelet_files"
    echo "$moved"
}

# boot_differing FOLDER PATH...: prints each path that is unlike its copy in FOLDER, if it has one.
boot_differing() {
    copies=$1
    shift
    for path; do
        [ ! -e "$copies$path" ] || boot_same "$copies$path" "$path" || printf '%s\n' "$path"
    done
}

# boot_put_back FOLDER PATH...: restores those paths. The others are not written, since the disk may
# be full. Like boot_staged, it keeps a link and replaces the file that it points to.
boot_put_back() {
    boot_differing "$@" | {
        failed=0
        while IFS= read -r path; do boot_copy "$1$path" "$(readlink -m -- "$path")" || failed=1; done
        [ $failed -eq 0 ]
    }
}

boot_digest() { sha256sum "$boot_manifests/$1.yaml" 2>/dev/null || true; }

# boot_replace NAME STAMP COMMAND...: runs a command that may rewrite the pod's manifest, then sees
# that the pod runs with what is on the disk.
boot_replace() {
    name=$1 stamp=$2
    shift 2
    pids=$(boot_pids "$name")
    before=$(boot_digest "$name")
    [ -z "$stamp" ] || : >"$stamp"
    "$@"
    patience=
    case " $forced " in *" $name "*) patience=0 ;; esac
    [ "$before" = "$(boot_digest "$name")" ] || patience=25
    if [ -n "$patience" ]; then
        echo "@activity restarting $name"
        # shellcheck disable=SC2086
        boot_retire "$name" $patience $pids
    fi
    boot_await "$name" "$stamp"
}

# boot_logged TITLE COMMAND...: runs kubeadm, and makes its last words the cause of a failure.
boot_logged() {
    title=$1
    shift
    if "$@" >"$boot_run/phase.log" 2>&1; then
        cat "$boot_run/phase.log"
    elif grep -E '^@(cause|hint) ' "$boot_run/phase.log"; then
        echo no-room >>"$boot_run/touched"
        exit 1
    else
        boot_fail "$title failed: $({ grep -iv '^to see the stack' "$boot_run/phase.log" || true; } | tail -n 3 | tr '\n' ' ')"
    fi
}

boot_phase() { boot_logged "kubeadm init phase $1 $2" kubeadm init phase "$@"; }

# boot_staged_phase FOLDER ARGUMENT...: for a phase that writes files in FOLDER.
boot_staged_phase() {
    written=$1
    shift
    boot_logged "kubeadm init phase $1 $2" boot_staged "$written" kubeadm init phase "$@"
}

boot_kubectl() { kubectl --kubeconfig /etc/kubernetes/admin.conf --server "$server" --request-timeout 30s "$@"; }

boot_change() {
    for name in $certificates; do
        stem=/etc/kubernetes/pki/$(echo "$name" | sed 's|^etcd-|etcd/|')
        # kubeadm keeps a certificate that exists, so the private copy loses it first.
        # shellcheck disable=SC2016
        boot_logged "kubeadm init phase certs $name" boot_staged /etc/kubernetes/pki \
            sh -c 'rm -f "$0.crt" "$0.key" && exec "$@"' "$stem" kubeadm init phase certs "$name" --config "$config"
        eval "$boot_send_cross_signed"
    done
    for pod in $pods; do
        case $pod in
        etcd) set -- etcd local ;;
        *) set -- control-plane "${pod#kube-}" ;;
        esac
        echo "$pod" >>"$boot_run/touched"
        answered=
        # shellcheck disable=SC2034 # boot_await reads it.
        [ "$pod" != kube-apiserver ] || answered=${new_key:+$boot_key_used}
        boot_replace "$pod" "$boot_run/stamp" boot_staged_phase "$boot_manifests" "$@" --config "$config"
    done
    if [ -n "$moved" ]; then
        deadline=$(($(date +%s) + 60))
        until answer=$(curl -gsS -m 3 --noproxy '*' --cacert /etc/kubernetes/pki/ca.crt -o /dev/null "https://$endpoint/livez" 2>&1); do
            [ "$(date +%s)" -lt $deadline ] || boot_fail "this cluster's API did not answer at $endpoint within 60 seconds ($answer)"
            sleep 1
        done
        for file in $moved; do
            [ -e "$file" ] || continue
            boot_moved <"$file" >"$boot_run/kubeconfig"
            boot_write "$file" 600 <"$boot_run/kubeconfig"
        done
        rm -f "$boot_run/kubeconfig"
    fi
    if [ -n "$kubelet" ]; then
        boot_staged_phase /var/lib/kubelet kubelet-start --config "$kubelet_config"
        echo kubelet >>"$boot_run/touched"
        boot_restart restart kubelet
        boot_await_kubelet
    fi
    [ -z "$publish" ] || boot_publish
}

boot_moved() { awk -v was="https://$was" -v new="https://$endpoint" '$1 == "server:" && (was == "https://" || $2 == was) { sub(/https:.*/, new) } 1'; }

# Updates what later joins and upgrades read. kube-proxy goes first, since only it can be rejected.
boot_publish() {
    echo "@activity updating the cluster's ConfigMaps"
    for addon in $addons; do
        case $addon in
        kube-proxy) boot_kube_proxy ;;
        *) boot_phase addon "$addon" --config "$config" ;;
        esac
    done
    echo published >>"$boot_run/touched"
    boot_phase upload-config all --config "$config"
    boot_kubectl -n kube-public get configmap cluster-info -o yaml >"$boot_run/cluster-info"
    if ! grep -qF "server: https://$endpoint" "$boot_run/cluster-info"; then
        (was='' && boot_moved) <"$boot_run/cluster-info" | boot_kubectl replace -f -
    fi
}

# As boot_publish, outside a change. It needs only config, server and endpoint.
boot_republish() {
    boot_previous=$boot_run/previous
    rm -f "$boot_previous/kube-proxy"
    mkdir -p "$boot_previous"
    # A cluster may do without kube-proxy.
    addons=$(boot_kubectl -n kube-system get configmap kube-proxy --ignore-not-found -o 'jsonpath={.metadata.name}')
    boot_publish
}

boot_proxy_settings() { boot_kubectl -n kube-system get configmap kube-proxy -o 'jsonpath={"{\"data\":"}{.data}{"}"}'; }

# kube-proxy has no readiness probe, so without minReadySeconds a pod that exits counts as ready.
boot_roll_kube_proxy() {
    mark=$(date +%s%N)
    boot_kubectl -n kube-system patch daemonset kube-proxy \
        -p "{\"spec\":{\"minReadySeconds\":3,\"template\":{\"metadata\":{\"labels\":{\"boot-restart\":\"$mark\"}}}}}"
}

boot_kube_proxy() {
    if [ ! -e "$boot_previous/kube-proxy" ]; then
        boot_proxy_settings >"$boot_run/kube-proxy" || boot_fail "cannot read the ConfigMap kube-proxy"
        boot_write "$boot_previous/kube-proxy" 600 <"$boot_run/kube-proxy"
    fi
    boot_phase addon kube-proxy --config "$config"
    [ "$(boot_proxy_settings)" != "$(cat "$boot_previous/kube-proxy")" ] || return 0
    echo kube-proxy >>"$boot_run/touched"
    boot_roll_kube_proxy || boot_fail "cannot restart kube-proxy"
    echo "@activity restarting kube-proxy, one node at a time"
    deadline=$(($(date +%s) + 600))
    until boot_kubectl -n kube-system rollout status daemonset kube-proxy --timeout 5s >/dev/null 2>&1; do
        pod=$(boot_kubectl -n kube-system get pods -l "boot-restart=$mark" --no-headers | awk '$4 >= 2 { print $1; exit }')
        if [ -n "$pod" ]; then
            echo "@cause $pod keeps exiting"
            boot_kubectl -n kube-system logs --tail 1 "$pod" | cut -c1-400 | sed 's/^/@cause /'
            exit 1
        fi
        if [ "$(date +%s)" -ge $deadline ]; then
            echo "@notice kube-proxy is still restarting after 10 minutes; it goes on by itself, unless a node is down"
            break
        fi
    done
}

# boot_roll_back INPUT...
boot_roll_back() {
    echo "@activity putting the previous files back"
    # Otherwise the next run would move half of a new pair over the old one.
    rm -f "$boot_renames"
    touched=" $(xargs <"$boot_run/touched") "
    # A change that was cut short may have left files that this run did not reach.
    # shellcheck disable=SC2086
    [ -z "$(boot_differing "$boot_previous" $boot_kubelet_files)" ] || touched="$touched kubelet "
    # One file that cannot be written must not hold up the rest. boot_undo_change names it.
    boot_put_back "$boot_state/sealed" "$@" || true
    # shellcheck disable=SC2046
    boot_put_back "$boot_previous" $(boot_generated | grep -v "^$boot_manifests/") || true
    case $touched in *" kubelet "*) boot_restart restart kubelet ;; esac
    [ -z "$kubelet" ] || boot_await_kubelet
    for pod in $pods; do
        case $touched in
        *" $pod "*) ;;
        *) [ -n "$(boot_differing "$boot_previous" "$boot_manifests/$pod.yaml")" ] || continue ;;
        esac
        boot_replace "$pod" '' boot_put_back "$boot_previous" "$boot_manifests/$pod.yaml"
    done
    case $touched in *" published "*) exit 1 ;; esac
    case $touched in *" kube-proxy "*)
        boot_kubectl -n kube-system patch configmap kube-proxy --patch-file "$boot_previous/kube-proxy"
        boot_roll_kube_proxy
        ;;
    esac
}

# boot_undo_change INPUT...: rolls back, and fails with what then holds. It runs without `set -e`.
boot_undo_change() {
    kept=
    if [ -n "$new_key" ] && [ -e "$boot_key_used" ]; then
        kept=yes
        pods=$(echo "$pods" | sed 's/kube-apiserver//')
        for input; do
            shift
            [ "$input" = "$keys_file" ] || set -- "$@" "$input"
        done
    fi
    (
        set -e
        boot_roll_back "$@"
    )
    status=$?
    remedy="correct cluster.toml"
    ! grep -qx no-room "$boot_run/touched" || remedy="make room on the disk"
    # shellcheck disable=SC2046
    wrong=$({ boot_differing "$boot_state/sealed" "$@" && boot_differing "$boot_previous" $(boot_generated); } | paste -sd ' ' -)
    [ -z "$wrong" ] || boot_fail "boot could not put these files back: $wrong" \
        "see that their disk has room, and run the same command again; copies are in $boot_previous and $boot_state/sealed"
    [ -z "$kept" ] || boot_fail "the API server keeps its new settings, since it may have written with its new key; the other files are back" \
        "$remedy, keeping that key, then run the same command again"
    [ $status -eq 0 ] || boot_fail "the previous files are back, but that did not mend everything" \
        "$remedy and run the same command again; copies of the previous files are in $boot_previous"
    [ -n "$resumed" ] || rm -f "$marker"
    boot_fail "the previous files are back, and this host is healthy again" "$remedy, then run the same command again"
}

# boot_reconfigure INPUT...: the arguments are the user's files that the components read.
boot_reconfigure() {
    marker=$boot_state/pending/reconfigure
    case " $pods " in *" etcd "*)
        # Without its data, this manifest would start a second, empty cluster.
        [ -d "$etcd_data/member" ] || boot_fail "etcd has no data in $etcd_data, so boot does not start it" \
            "remove this control plane and join it again, or use \`boot etcd restore\`"
        ;;
    esac
    boot_unknown_keys "$checked"
    [ -z "$unknown" ] || boot_fail "kubeadm does not know a key: $(printf '%s\n' "$unknown" | head -n 1)" "correct cluster.toml"

    # After a change that was cut short, the files from before that one are the ones that worked.
    resumed=
    [ ! -e "$marker" ] || resumed=yes
    [ -n "$resumed" ] || rm -rf --one-file-system "$boot_previous"
    mkdir -p "$boot_previous"
    for path in $(boot_generated); do
        [ ! -e "$path" ] || [ -e "$boot_previous$path" ] || boot_copy "$path" "$boot_previous$path"
    done
    [ -z "$new_key" ] || [ -z "$keys_reloaded" ] || : >"$boot_key_used"
    find "$boot_previous" -exec sync -d {} +
    : | boot_write "$marker" 600
    : >"$boot_run/touched"

    # Inside `if` or before `||`, a subshell would not stop at its first failure.
    set +e
    (
        set -e
        boot_change
    )
    status=$?
    [ $status -eq 0 ] || boot_undo_change "$@"
    set -e
    for path in $(boot_generated); do [ ! -e "$path" ] || sync -d -- "$path"; done
}
