# shellcheck shell=sh
# Changes the keys with which this host's API server encrypts Secrets.

# boot_keys_state FLAG MARKER...: prints "blank" on a host with no API server, and "loaded" if the
# server runs, or will start, with the keys on the disk. It changes nothing.
boot_keys_state() {
    manifest=/etc/kubernetes/manifests/kube-apiserver.yaml
    [ -e $manifest ] || [ -e /etc/kubernetes/admin.conf ] || { echo blank && return; }
    grep -qsF -- "$1" $manifest || return 0
    shift
    for marker; do [ ! -e "$marker" ] || return 0; done
    echo loaded
}

# boot_load_keys PATH MARKER, with the keys on stdin. Follows lib.sh and components.sh.
boot_load_keys() {
    : | boot_write "$2" 600
    sync -d "${2%/*}"
    boot_write "$1" 600
    sync -d "${1%/*}"
    boot_restart_pod kube-apiserver
    rm -f "$2"
}

# etcd keeps each earlier version of a Secret until it is compacted, and its bytes until the file is
# defragmented. Follows gateway.sh.
boot_clear_old_versions() {
    echo "@activity compacting etcd"
    revision=$(boot_etcd /v3/maintenance/status -m 15 -d '{}' | sed -n 's/.*"revision":"\([0-9]*\)".*/\1/p')
    # It refuses a revision that another control plane has compacted already.
    boot_etcd /v3/kv/compaction -m 300 -d "{\"revision\": \"$revision\", \"physical\": true}" >/dev/null
    boot_etcd /v3/maintenance/defragment -m 300 -d '{}' -f >/dev/null ||
        echo "@warning etcd could not be defragmented, so its file may still hold old versions of Secrets"
}
