# shellcheck shell=sh disable=SC2154
# AppArmor and SELinux. The functions named *_is_* change nothing; the others follow lib.sh.

# A unit that is masked, missing or held back by its own conditions is left so.
apparmor_is_settled() {
    state=$(systemctl show -p LoadState,UnitFileState,ConditionResult,ConditionTimestampMonotonic apparmor)
    has() { printf '%s\n' "$state" | grep -qx "$1"; }
    ! has LoadState=loaded ||
        { has UnitFileState=enabled && has ConditionResult=no && ! has ConditionTimestampMonotonic=0; }
}

apparmor_start() {
    ! apparmor_is_settled || return 0
    systemctl is-enabled --quiet apparmor || boot_undo apparmor 'systemctl disable --quiet apparmor'
    systemctl enable --quiet --now apparmor ||
        boot_fail "apparmor did not start" "see journalctl -u apparmor on the host"
}

selinux_config=/etc/selinux/config
enforcing='^[[:space:]]*SELINUX=["'\'']?enforcing["'\'']?'

selinux_is_permissive() {
    [ "$(cat /sys/fs/selinux/enforce)" = 0 ] && ! grep -qsiE "$enforcing" $selinux_config
}

selinux_permit() {
    if grep -qsiE "$enforcing" $selinux_config; then
        boot_undo selinux-mode "sed -i 's/^SELINUX=permissive/SELINUX=enforcing/' $selinux_config"
        sed -E "s/$enforcing/SELINUX=permissive/I" $selinux_config >"$boot_run/selinux"
        boot_rewrite $selinux_config <"$boot_run/selinux"
    fi
    [ "$(cat /sys/fs/selinux/enforce)" = 0 ] || boot_undo selinux-mode 'setenforce 1'
    setenforce 0
}

# A new file takes its folder's label, so the folders must be right before anything fills them.
folders='/etc/kubernetes /etc/containerd /etc/cni/net.d /opt/cni/bin /var/lib/containerd
    /var/lib/kubelet /var/lib/cni /var/log/pods /var/log/containers'
# The container policy has rules for these. boot_record applies them to each new download.
programs='/usr/local/bin/containerd* /usr/local/bin/kubelet /usr/local/sbin/runc'

selinux_has_rule() {
    grep -hsF "$1(/.*)?" /etc/selinux/*/contexts/files/file_contexts.local | grep -q :container_file_t
}

# selinux_is_labelled FOLDER..., given the folders that containers must be able to use.
selinux_is_labelled() {
    for folder; do selinux_has_rule "$folder" || return 1; done
    for folder in $folders "$@"; do [ -d "$folder" ] || return 1; done
    # shellcheck disable=SC2086 # lists of paths and patterns
    wrong=$(restorecon -inv $folders $programs "$@") && [ -z "$wrong" ]
}

selinux_label() {
    # shellcheck disable=SC2086
    mkdir -p $folders
    for folder; do
        [ -d "$folder" ] || mkdir -m 700 "$folder"
        if ! selinux_has_rule "$folder"; then
            boot_undo selinux-labels "semanage fcontext -d '$folder(/.*)?' && restorecon -iRF $folder || true"
            # Where the policy has a rule of its own, older versions only modify.
            semanage fcontext -a -t container_file_t "$folder(/.*)?" ||
                semanage fcontext -m -t container_file_t "$folder(/.*)?"
        fi
        restorecon -R "$folder"
    done
    # Not recursive: the files of running pods have labels of their own.
    # shellcheck disable=SC2086
    restorecon -i $folders $programs
}
