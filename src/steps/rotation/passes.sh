# shellcheck shell=sh disable=SC2154
# One host's part in a rotation of the CAs. Follows lib.sh, last_good.sh and components.sh.

boot_pki=/etc/kubernetes/pki

# boot_begin_rotation ID: forgets the marks of earlier rotations.
boot_begin_rotation() {
    mkdir -p "$boot_state/rotation"
    find "$boot_state/rotation" -name 'done-*' ! -name "done-$1-*" -delete
    sync -d "$boot_state/rotation"
}

# boot_point_signer MANIFEST. The controller manager exits if the file that it signs with is a
# bundle, so for as long as ca.crt is one, it gets a file with only the first certificate.
boot_point_signer() {
    signer=ca.crt
    if [ "$(grep -c 'BEGIN CERTIFICATE' $boot_pki/ca.crt)" -gt 1 ]; then
        signer=ca-signer.pem
        sed /-END.CERTIFICATE-/q $boot_pki/ca.crt | boot_write $boot_pki/$signer 644
    fi
    edit="s#(--cluster-signing-cert-file=$boot_pki/)(ca\.crt|ca-signer\.pem)#\1$signer#"
    sed -E "$edit" "$1" >"$boot_run/manifest"
    boot_rewrite "$1" <"$boot_run/manifest"
    # A manifest that someone had edited must still show as drift afterwards.
    [ "$(sed -E "$edit" "$boot_state/sealed$1" 2>/dev/null)" != "$(cat "$1")" ] || boot_keep_last_good "$1"
}

# Gives each kubeconfig all of ca.crt. kubeadm would write only the first certificate.
boot_embed_cas() {
    cas=$(base64 -w 0 $boot_pki/ca.crt)
    for name in admin super-admin controller-manager scheduler kubelet; do
        file=/etc/kubernetes/$name.conf
        [ -e $file ] || continue
        sed -E "s#(certificate-authority-data:).*#\1 $cas#" $file >"$boot_run/kubeconfig"
        boot_rewrite $file <"$boot_run/kubeconfig"
    done
    rm -f "$boot_run/kubeconfig"
}

# boot_restart_all POD...: restarts the kubelet, and then each static pod.
boot_restart_all() {
    find /etc/kubernetes /var/lib/kubelet/pki/ -maxdepth 2 -type d -exec sync -d {} +
    boot_restart restart kubelet
    boot_await_kubelet
    rm -f "$boot_run/restart/kubelet"
    for pod; do
        boot_restart_pod "$pod"
    done
}
