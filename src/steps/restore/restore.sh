# shellcheck shell=sh disable=SC2154
# Replaces a control plane's etcd data. Follows lib.sh and etcd's gateway.sh; $data is etcd's folder.

staged=$data/boot-restore

# boot_in_copy_of_image COMMAND...: unpacks CRI-O's $image, and runs the command in it. The kubelet
# would stop a container that it did not start.
boot_in_copy_of_image() {
    if [ ! -d "$staged/root" ]; then
        store=$(crio status --socket "$socket" info |
            awk -F ': ' '$1 == "storage driver" { driver = $2 } $1 == "storage graph root" { print driver "@" $2 }')
        skopeo --insecure-policy copy --quiet "containers-storage:[$store+/run/containers/storage]$image" "oci:$staged/image"
        mkdir -p "$staged/root/restore"
        for layer in $(skopeo inspect --format '{{range .Layers}}{{.}} {{end}}' "oci:$staged/image"); do
            tar -xf "$staged/image/blobs/sha256/${layer#*:}" -C "$staged/root"
        done
    fi
    # shellcheck disable=SC2016 # /var may forbid running programs, which a mount of its own can allow.
    unshare -m sh -ec 'mount --bind "$0/root" "$0/root"; mount -o remount,bind,exec "$0/root"
        mount --bind "$0" "$0/root/restore"; exec chroot "$0/root" "$@"' "$staged" "$@"
}

# boot_unpack_snapshot SHA256 CRI-SOCKET ARGUMENT...: makes a member's data from the uploaded
# snapshot, beside the data in use, with the tools in the cluster's own etcd image.
boot_unpack_snapshot() {
    # The running etcd shares this disk, and must not be left with it full.
    trap 'rm -rf --one-file-system "$staged"' EXIT
    echo "$1  $staged/snapshot.db" | sha256sum -c --status || boot_fail "the snapshot was damaged on its way to this host"
    socket=${2#unix://}
    shift 2
    image=$(sed -n 's/^ *image: *//p' /etc/kubernetes/manifests/etcd.yaml 2>/dev/null) || image=
    case $socket in
    *crio*)
        if command -v podman >/dev/null; then
            images() { podman images --format '{{.Repository}}:{{.Tag}}'; }
            in_image() { podman run --rm --network none --security-opt label=disable -v "$staged:/restore" "$image" "$@"; }
        else
            command -v skopeo >/dev/null ||
                boot_fail "with CRI-O, a restore needs skopeo or podman to run etcd's tools" "install one on the control planes"
            images() { crictl -r "unix://$socket" images -v | sed -n 's/^RepoTags: //p'; }
            in_image() { boot_in_copy_of_image "$@"; }
        fi
        ;;
    *)
        images() { ctr -a "$socket" -n k8s.io images ls -q; }
        in_image() {
            ctr -a "$socket" -n k8s.io run --rm --mount "type=bind,src=$staged,dst=/restore,options=rbind:rw" \
                "$image" "boot-restore-$$-$1" "$@"
        }
        ;;
    esac
    images | grep -qxF -- "$image" || image=$(images | grep '/etcd:' | sort -V | tail -n 1)
    [ -n "$image" ] || boot_fail "this host has no etcd image" "run \`boot apply --only images.pull\`"
    # etcd 3.6 restores only with etcdutl, which older images lack.
    tool=etcdutl
    in_image etcdutl version >/dev/null 2>&1 || tool=etcdctl
    in_image $tool snapshot restore /restore/snapshot.db --data-dir /restore/data "$@"
    rm -rf --one-file-system "$staged/snapshot.db" "$staged/image" "$staged/root"
    sync -f "$staged"
    trap - EXIT
}

# boot_stop_control_plane NODE. Other pods go on running. The caches of these four would be
# ahead of the restored data.
boot_stop_control_plane() {
    ! systemctl cat kubelet >/dev/null 2>&1 || systemctl stop kubelet
    for name in kube-controller-manager kube-scheduler kube-apiserver etcd; do
        for logs in "/var/log/pods/kube-system_$name-$1_"*; do
            [ -e "$logs" ] || continue
            grep -lsF "pod${logs##*_}" /proc/[0-9]*/cgroup | cut -d / -f 3 | while read -r pid; do
                kill -KILL "$pid" 2>/dev/null || true
            done
        done
    done
    tries=0
    while find /proc/[0-9]*/fd -lname '*/member/snap/db' -exec stat -L -c %d:%i {} + 2>/dev/null |
        grep -qxF "$(stat -c %d:%i "$data/member/snap/db" 2>/dev/null || echo none)"; do
        tries=$((tries + 1))
        [ $tries -lt 60 ] || boot_fail "etcd still has its data open 30 seconds after it was stopped"
        sleep 0.5
    done
}

# boot_set_aside NAME
boot_set_aside() {
    [ ! -d "$data/member" ] || mv -T "$data/member" "$data/$1"
}

# boot_swap_data NAME
boot_swap_data() {
    [ -d "$staged/data/member" ] || boot_fail "the unpacked snapshot is gone"
    # After a power cut between the two renames, the kubelet would start an empty cluster.
    if [ -d "$data/member" ] && systemctl is-enabled --quiet kubelet; then
        systemctl disable --quiet --no-reload kubelet
        sync -f /etc/systemd
    fi
    boot_set_aside "$1"
    mv -T "$staged/data/member" "$data/member"
    rmdir "$staged/data" "$staged"
    sync -d "$data"
}

# boot_start_control_plane URL
boot_start_control_plane() {
    systemctl enable --now --quiet kubelet
    began=$(date +%s)
    until boot_etcd /health -m 3 2>/dev/null | grep -q '"health":"true"' && boot_is_ready "$1"; do
        [ $(($(date +%s) - began)) -lt 300 ] || boot_time_out "etcd and $1 were not ready within 5 minutes" \
            "see /var/log/pods on the host; the data from before the restore is in $data/replaced-*"
        sleep 1
    done
    boot_admit_api_server "${1%/readyz}"
}

# boot_admit_api_server URL. The certificate that newer kubeadms issue for the API server's calls to
# kubelets has no group, and needs a binding that an older backup lacks. Older ones have more rights.
boot_admit_api_server() {
    binding="clusterrolebinding kubeadm:apiserver-kubelet-client"
    binding="$binding --clusterrole=system:kubelet-api-admin --user=kube-apiserver-kubelet-client"
    for pause in 0 2 5; do
        sleep $pause
        # shellcheck disable=SC2086 # Several arguments.
        said=$(kubectl --kubeconfig /etc/kubernetes/admin.conf --server "$1" --request-timeout 30s create $binding 2>&1) && return
        case $said in *"already exists"*) return 0 ;; esac
    done
    printf '%s\n' "$said"
    echo "@warning kubectl logs and exec may be refused until you run: kubectl create $binding"
}
