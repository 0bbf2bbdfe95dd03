# shellcheck shell=sh disable=SC2154
# Undoes what boot, and the kubeadm that it ran, did to a host. Follows lib.sh.
# boot's record goes last, so a run that was cut short can be repeated.

left() { printf '@warning %s\n' "$1"; }
claimed() { grep -qsxF -- "$1" "$boot_state/files"; }
# A link to /dev/null only masked a unit, so what boot wrote over it is still boot's own.
created() { claimed "$1" && { [ ! -e "$boot_state/original$1" ] || [ -c "$boot_state/original$1" ]; }; }

# Prints the mount points below a folder, the deepest first.
mounts_below() {
    [ -d "$1" ] || return 0
    awk '{ print $5 }' /proc/self/mountinfo | sed 's/\\/\\0/g' | sort -r | {
        below=$(readlink -f "$1")
        while read -r escaped; do
            path=$(printf '%b' "$escaped")
            case $path in "$below"/*) printf '%s\n' "$path" ;; esac
        done
    }
}

unmount_below() {
    # Otherwise unmounting part of a bind mount would unmount the same part of its source.
    mounts_below "$1" | while IFS= read -r path; do mount --make-rprivate "$path" || true; done
    mounts_below "$1" | while IFS= read -r path; do
        timeout 30 umount "$path" || left "$path is busy, so it stays mounted with all its files"
    done
}

# delete FOLDER GLOB...: deletes in a view of the folder that has no mounts in it, so the kernel
# itself keeps rm out of them. `rm --one-file-system` would enter a bind mount of the same disk.
delete() {
    [ -d "$1" ] || return 0
    # shellcheck disable=SC2016
    unshare -m sh -ec 'mount --bind "$1" "$1"; cd "$1"; shift; rm -rf -- $* || true' sh "$@" ||
        boot_fail "cannot make the private view that keeps a reset out of mounted volumes"
}

# Removes a folder that holds only empty ones, and reports it otherwise.
tidy() {
    [ -d "$1" ] || return 0
    # shellcheck disable=SC2016
    unshare -m sh -ec 'mount --bind "$1" "$1"; cd "$1"
        find . -mindepth 1 -depth -type d ! -name lost+found -exec rmdir {} + 2>/dev/null || true' sh "$1"
    rest=$(find "$1/" -mindepth 1 -maxdepth 1 ! -name lost+found -printf ' %f')
    [ -z "$rest" ] || left "$1 still holds:$rest"
    rmdir "$1" 2>/dev/null || true
}

# kubeadm removes the pods through any runtime, and their networks with them. It would also empty
# two folders that hold the user's files and volumes, so it is shown empty ones.
remove_pods() {
    command -v kubeadm >/dev/null || return 0
    # shellcheck disable=SC2016
    mounts_below /var/lib/kubelet | timeout 240 unshare -m sh -ec '
        while IFS= read -r path; do umount -l "$path" || true; done
        for folder in /etc/kubernetes /var/lib/kubelet; do
            [ ! -d $folder ] || mount -t tmpfs none $folder
        done
        kubeadm reset phase cleanup-node --cri-socket "$1"' sh "$1" || true
    # Whatever a runtime that is down has left running.
    systemctl kill -s KILL kubepods.slice 2>/dev/null || true
    systemctl stop kubepods.slice 2>/dev/null || true
}

# Prints each value of the kubelet's --root-dir in the lines on stdin.
root_dirs_in() {
    grep -v '^[[:space:]]*[#;]' |
        grep -oE -- "--root[-_]dir[= ]+(\"/[^\"]*\"|'/[^']*'|/[^ \"']*)" | sed -E "s/^[^= ]*[= ]+[\"']?//; s/[\"']$//"
}

# The flag may come from kubeadm, a file of the administrator's or a drop-in, and may have changed
# since the kubelet started.
kubelet_roots() {
    pid=$(systemctl show -p MainPID --value kubelet)
    [ ! -e "/proc/$pid/cmdline" ] || tr '\0' '\n' <"/proc/$pid/cmdline" | sed -n 's/^--root[-_]dir=//p'
    {
        [ ! -e "/proc/$pid/cmdline" ] || { tr '\0' ' ' <"/proc/$pid/cmdline" && echo; }
        grep -hs '' /var/lib/kubelet/kubeadm-flags.env /etc/default/kubelet /etc/sysconfig/kubelet || true
        systemctl cat kubelet 2>/dev/null || true
    } | root_dirs_in
}

# Notes the folders that the kubelet and containerd were moved to. The notes are on the disk because
# the reset deletes the settings that name them, and may be cut short after that.
note_moved_folders() {
    kubelet_roots | sort -u | while IFS= read -r root; do
        # Only a folder that a kubelet has really used.
        case $root in /var/lib/kubelet) ;; /?*) [ ! -d "$root/plugins_registry" ] || printf '%s\n' "$root" ;; esac
    done >>"$boot_state/kubelet-roots"
    ! claimed /etc/containerd/config.toml || [ ! -e /etc/containerd/config.toml ] ||
        sed -nE "/^\[/q; s/^root = [\"'](\/.+)[\"']$/\1/p" /etc/containerd/config.toml >>"$boot_state/containerd-roots"
}

# each_noted NOTE FUNCTION
each_noted() {
    [ -e "$boot_state/$1" ] || return 0
    sort -u "$boot_state/$1" | while IFS= read -r root; do "$2" "$root" </dev/null; done
}

# A moved root may be a disk that also holds the user's files and mounts, so only these are touched.
unmount_volumes() { unmount_below "$1/pods" && unmount_below "$1/plugins"; }
delete_pods() {
    delete "$1" pods plugins plugins_registry device-plugins pod-resources checkpoints image_manager \
        '*_manager_state' '*_pods_state'
}

delete_images() { delete "$1" 'io.containerd.*' tmpmounts; }

# delete_crio_store FOLDER: for a store of images that began with boot's CRI-O.
delete_crio_store() {
    if command -v podman >/dev/null; then
        left "$1 stays, since podman may keep its own images and containers there"
        return
    fi
    unmount_below "$1"
    delete "$1" 'overlay*' 'vfs*' '*.lock' defaultNetworkBackend tmp
    tidy "$1"
    unmount_below /run/containers/storage
    delete /run/containers storage
    delete /var/lib/containers cache
}

delete_crio() {
    each_noted crio-roots delete_crio_store
    [ -e "$boot_state/crio-roots" ] || left "CRI-O's images stay, since their store is older than boot's CRI-O"
    unmount_below /run/crio
    delete /run crio
    delete /var/lib crio
    delete /var/log crio
    rmdir /etc/crio/crio.conf.d /etc/crio/auth /etc/crio/policies /etc/crio /usr/libexec/crio /var/lib/containers 2>/dev/null || true
}

stop_units() {
    if [ -e "$boot_state/pending/kubespray-etcd" ]; then
        systemctl disable --now --quiet etcd || true
        left "Kubespray's etcd.service is stopped, and its data stays in its folder"
    fi
    if claimed /etc/keepalived/keepalived.conf; then
        systemctl disable --now --quiet keepalived || true
        created /etc/keepalived/keepalived.conf || left "keepalived has its earlier configuration back, and is stopped"
    fi
    grep -sE '^/etc/systemd/system/[^/@]+\.(service|timer|socket|path)$' "$boot_state/files" |
        while IFS= read -r file; do
            if created "$file" && ! has_packaged_unit "${file##*/}"; then
                systemctl disable --now --quiet -- "${file##*/}" || true
            fi
        done
}

has_packaged_unit() {
    [ -e "/usr/lib/systemd/system/$1" ] || [ -e "/lib/systemd/system/$1" ] || [ -e "/usr/local/lib/systemd/system/$1" ]
}

clean_network() {
    for link in cni0 flannel.1 flannel-v6.1 flannel-wg cilium_host cilium_vxlan kube-ipvs0 \
        vxlan.calico vxlan-v6.calico wireguard.cali wg-v6.cali; do
        ip link delete $link 2>/dev/null || true
    done
    for tables in iptables ip6tables; do
        $tables-save 2>/dev/null | awk -v ours='(KUBE-|FLANNEL-|CILIUM_|cali-)' '
            /^\*/ { print; chains = "" }
            $1 ~ "^:" ours { print $1, "- [0:0]"; chains = chains "-X " substr($1, 2) "\n" }
            /^-A/ && $2 !~ "^" ours && $0 ~ " -[jg] " ours { sub(/^-A/, "-D"); print }
            /^COMMIT/ { print chains $0 }' >"$boot_run/rules"
        # shellcheck disable=SC2002 # SELinux lets iptables read a pipe, but not a file of this job's.
        ! grep -q '^-X' "$boot_run/rules" || cat "$boot_run/rules" | $tables-restore -w --noflush ||
            left "Kubernetes' $tables rules stay until the next reboot"
    done
    for family in ip ip6; do
        for table in kube-proxy calico; do nft delete table $family $table 2>/dev/null || true; done
    done
    for set in $(ipset list -n 2>/dev/null | grep '^cali[46]0'); do ipset destroy "$set" || true; done
    # Calico marks its routes with this number.
    for family in -4 -6; do ip $family route flush proto 80 2>/dev/null || true; done
    unmount_below /run/calico
    for folder in /run /var/lib /var/log; do delete $folder calico; done
    delete /opt/cni/bin calico calico-ipam
    # The pod network's own files are those that came after boot did.
    since=$(stat -c %W "$boot_state")
    [ "$since" -gt 0 ] || since=$(stat -c %Y "$boot_state/node.json")
    [ ! -d /etc/cni/net.d ] || find /etc/cni/net.d -maxdepth 1 -type f -newermt "@$since" -delete
    delete /var/lib/cni networks/cbr0 flannel
    delete /run flannel
    others=$(ip -o link show type vxlan | awk -F ': ' '{ printf " %s", $2 }')
    [ -z "$others" ] || left "these tunnels stay, with any rules of theirs, until the next reboot:$others"
}

release_files() {
    [ -e "$boot_state/files" ] || return 0
    cp "$boot_state/files" "$boot_run/files"
    while IFS= read -r file; do
        created "$file" || mkdir -p -- "${file%/*}/"
        boot_release "$file"
    done <"$boot_run/files"
    systemctl daemon-reload
}

delete_kubernetes() {
    if [ -n "$1" ]; then
        delete "$1" member 'unused-*' 'replaced-*' boot-restore
        delete /etc/kubernetes/pki etcd 'apiserver-etcd-client.*'
    fi
    # Under its own name, that data would make this host look like a member of some other cluster.
    if [ -e "$boot_state/pending/kubespray-etcd" ] && [ -d /var/lib/etcd/member ]; then
        mv -T /var/lib/etcd/member "/var/lib/etcd/kept-$(date +%s)"
    fi
    delete /etc/kubernetes admin.conf super-admin.conf kubelet.conf bootstrap-kubelet.conf \
        controller-manager.conf scheduler.conf 'tmp/kubeadm-*'
    delete /etc/kubernetes/manifests etcd.yaml kube-apiserver.yaml kube-controller-manager.yaml \
        kube-scheduler.yaml
    delete /etc/kubernetes/pki 'ca.*' 'sa.*' 'apiserver.*' 'apiserver-kubelet-client.*' 'front-proxy-*' \
        'boot-encryption.yaml*' ca-cross-signed.pem ca-signer.pem
    delete_pods /var/lib/kubelet
    each_noted kubelet-roots delete_pods
    delete /var/lib/kubelet pki '*_state' config.yaml instance-config.yaml kubeadm-flags.env
    delete /var/log pods containers
    for folder in "$1" /etc/kubernetes /var/lib/kubelet; do tidy "$folder"; done
    # Kubespray's link to its folder of keys would stand in the way of the next join.
    [ ! -L /etc/kubernetes/pki ] || [ -e /etc/kubernetes/pki ] || rm /etc/kubernetes/pki
}

run_undo_scripts() {
    for script in "$boot_state"/undo/*.sh; do
        [ -e "$script" ] || continue
        if sh -e "$script"; then rm "$script"; else
            left "$script failed, so some of it is not undone; a later reset tries it again"
        fi
    done
}

# boot_reset CRI-SOCKET ETCD-FOLDER. The folder is empty text where kubeadm ran no etcd.
boot_reset() {
    # Without a record kubeadm never ran, and whatever is in Kubernetes' folders is another's.
    joined=
    [ ! -e "$boot_state/node.json" ] || joined=yes
    runtime=/etc/systemd/system/containerd.service
    # An adopted host had its store of images before boot came, whichever containerd now uses it.
    ! created $runtime || has_packaged_unit containerd.service || [ -e "$boot_state/pending/adopted" ] ||
        : >"$boot_state/own-runtime"
    note_moved_folders
    if [ -n "$joined" ]; then
        echo "@activity removing the pods"
        ! systemctl cat kubelet >/dev/null 2>&1 || systemctl disable --now --quiet kubelet
        remove_pods "$1"
        unmount_below /var/lib/kubelet
        each_noted kubelet-roots unmount_volumes
    fi
    echo "@activity removing the files"
    [ ! -e "$boot_state/own-runtime" ] || systemctl kill containerd 2>/dev/null || true
    stop_units
    release_files
    delete /usr/local/lib boot-upgrade
    if [ -e "$boot_state/own-runtime" ]; then
        unmount_below /run/containerd
        delete /run containerd
        delete_images /var/lib/containerd
        each_noted containerd-roots delete_images
        tidy /var/lib/containerd
    elif [ -e "$boot_state/installed/cri-o" ]; then
        delete_crio
    elif [ -n "$joined" ]; then
        left "the host's own container runtime keeps its images; restart it if boot had configured it"
    fi
    if [ -n "$joined" ]; then
        clean_network
        delete_kubernetes "$2"
    fi
    rmdir /etc/cni/net.d /etc/cni /opt/cni/bin /opt/cni /etc/containerd /etc/systemd/system/kubelet.service.d \
        /opt/containerd/bin /opt/containerd/lib /opt/containerd 2>/dev/null || true
    [ ! -e "$boot_state/pending/adopted" ] ||
        left "the programs, packages, units and /etc/cni/net.d that the host had when it was adopted stay, with the kubelet disabled"
    run_undo_scripts
    rm -f "$boot_run"/restart/*
    sync -f /etc /var/lib
    find "$boot_state" -mindepth 1 -maxdepth 1 ! -name undo -printf '%f\n' | while read -r name; do
        delete "$boot_state" "$name"
    done
    rmdir "$boot_state/undo" "$boot_state" 2>/dev/null || true
    echo "@notice helper packages stay installed; kernel modules and parameters stay until the next reboot"
}
