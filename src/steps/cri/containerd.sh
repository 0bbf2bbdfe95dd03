# shellcheck shell=sh
# A containerd that starts on a full disk stays up without the plugins that failed.

# boot_cri_is_loaded SOCKET. Only containerd's own word counts: one that is slow to answer is left alone.
boot_cri_is_loaded() {
    ! timeout 20 ctr -a "$1" plugins ls 2>&1 | grep -Eq '^io\.containerd\.grpc\.v1 +cri .* error|unknown service'
}

# boot_revive_containerd SOCKET DATABASE. Follows lib.sh.
boot_revive_containerd() {
    if boot_cri_is_loaded "$1"; then return 0; fi
    # An empty database has four pages. A shorter one never held anything, and can never be opened.
    [ ! -f "$2" ] || find "$2" -size -16384c -delete
    boot_restart restart containerd
    if boot_cri_is_loaded "$1"; then return 0; fi
    journalctl --no-pager -o cat -n 200 -u containerd | grep 'failed to load plugin' | tail -n 1
    boot_fail 'containerd runs, but its CRI plugin does not' 'check the free space in /var/lib, and [containerd.config]'
}
