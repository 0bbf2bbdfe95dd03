# shellcheck shell=sh
# Checks that succeed when the host does not have the problem.

# fapolicyd_allows FOLDER, given its settings. It does not evaluate the rules: one that allows the
# CNI plugins shows that the administrator has prepared the host for Kubernetes.
fapolicyd_allows() {
    grep -qsE '^[[:space:]]*permissive[[:space:]]*=[[:space:]]*1' "$1/fapolicyd.conf" ||
        grep -qsE '^allow.*[=,]/opt(/cni|/?([ ,]|$))' "$1/compiled.rules" "$1/fapolicyd.rules" ||
        grep -rqs '^/opt/cni/' "$1/fapolicyd.trust" "$1/trust.d"
}

# accepts_connections URL. Without bash, or a port in the URL, kubeadm is left to find out.
accepts_connections() {
    address=${1#*://}
    address=${address%%/*}
    case ${address##*]} in *:*) command -v bash >/dev/null || return 0 ;; *) return 0 ;; esac
    # shellcheck disable=SC2016
    timeout 3 bash -c ': <"/dev/tcp/$0/$1"' "$(printf %s "${address%:*}" | tr -d '[]')" "${address##*:}"
}
