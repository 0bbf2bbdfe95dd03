# shellcheck shell=sh disable=SC2154
# SELinux. The functions named *_is_* change nothing; the others follow lib.sh.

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

selinux_rules='/etc/selinux/*/contexts/files/file_contexts.local'

# selinux_pattern FOLDER: the expression for it and all below it. semanage takes no spaces.
selinux_pattern() {
    printf '%s(/.*)?\n' "$(printf '%s\n' "$1" | sed 's/[][\.*^$+?(){}|]/\\&/g; s/ /\\x20/g')"
}

selinux_has_rule() {
    # shellcheck disable=SC2086 # a pattern
    cat $selinux_rules 2>/dev/null | pattern=$(selinux_pattern "$1") awk '
        $1 == ENVIRON["pattern"] && /:container_file_t/ { found = 1 } END { exit !found }'
}

# Prints its argument as one word of shell.
selinux_quote() { printf "'%s'\n" "$(printf '%s\n' "$1" | sed "s/'/'\\\\''/g")"; }

# selinux_is_labelled FOLDER..., given the folders that containers must be able to write.
selinux_is_labelled() {
    # Rules apply to where a link leads.
    for folder; do shift && set -- "$@" "$(readlink -m -- "$folder")"; done
    for folder; do selinux_has_rule "$folder" || return 1; done
    for folder in $folders "$@"; do [ -d "$folder" ] || return 1; done
    # shellcheck disable=SC2086 # lists of paths and patterns
    wrong=$(restorecon -inv $folders $programs "$@") && [ -z "$wrong" ]
}

selinux_label() {
    # shellcheck disable=SC2086
    mkdir -p $folders
    for folder; do
        folder=$(readlink -m -- "$folder")
        pattern=$(selinux_pattern "$folder")
        mkdir -p "${folder%/*}/"
        [ -d "$folder" ] || mkdir -m 700 "$folder"
        if ! selinux_has_rule "$folder"; then
            boot_undo selinux-labels \
                "semanage fcontext -d $(selinux_quote "$pattern") && restorecon -iRF $(selinux_quote "$folder") || true"
            # Where the policy has a rule of its own, older versions only modify.
            semanage fcontext -a -t container_file_t "$pattern" ||
                semanage fcontext -m -t container_file_t "$pattern"
        fi
        restorecon -R "$folder"
    done
    # Not recursive: the files of running pods have labels of their own.
    # shellcheck disable=SC2086
    restorecon -i $folders $programs
}

# A policy without this boolean has no such restriction.
selinux_is_sharing_certificates() {
    ! getsebool container_read_certs 2>/dev/null | grep -q 'off$'
}

selinux_share_certificates() {
    ! selinux_is_sharing_certificates || return 0
    boot_undo selinux-booleans 'setsebool -P container_read_certs off'
    setsebool -P container_read_certs on
}
