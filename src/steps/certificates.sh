# shellcheck shell=sh disable=SC2154
# Renews kubeadm's certificates, and restarts what reads them. Follows lib.sh.

# boot_renew_certificates, with kubeadm's configuration on stdin. Follows staged.sh.
boot_renew_certificates() (
    config=$boot_run/kubeadm.yaml
    boot_write "$config" 600
    trap 'rm -f "$config"' EXIT
    # shellcheck disable=SC2016
    boot_staged /etc/kubernetes sh -ec 'kubeadm certs renew all --config "$0"; eval "$1"' "$config" "$boot_send_cross_signed"
)

# boot_reissue_api_certificate, likewise. kubeadm keeps one that exists, so the private copy loses it first.
boot_reissue_api_certificate() (
    config=$boot_run/kubeadm.yaml
    boot_write "$config" 600
    trap 'rm -f "$config"' EXIT
    # shellcheck disable=SC2016
    boot_staged /etc/kubernetes/pki sh -ec 'rm /etc/kubernetes/pki/apiserver.crt /etc/kubernetes/pki/apiserver.key
        kubeadm init phase certs apiserver --config "$0"; eval "$1"' "$config" "$boot_send_cross_signed"
)

# After a rotation, pods that have not restarted know only the old CA. They accept an API server that
# sends the new CA signed by the old, but kubeadm writes the server's own certificate alone.
# shellcheck disable=SC2016
boot_send_cross_signed='pki=/etc/kubernetes/pki
if [ -s $pki/ca-cross-signed.pem ] && [ "$(grep -c BEGIN $pki/apiserver.crt)" = 1 ]; then
    cp -p $pki/apiserver.crt $pki/.boot-new
    cat $pki/ca-cross-signed.pem >>$pki/.boot-new
    mv $pki/.boot-new $pki/apiserver.crt
fi'

# boot_reread_certificates POD...: follows components.sh and gateway.sh.
boot_reread_certificates() {
    systemctl is-active --quiet kubelet || systemctl restart kubelet
    boot_await_kubelet
    for pod; do
        # etcd reads its certificates for each connection, and restarting a healthy one may cost quorum.
        if [ "$pod" = etcd ] && boot_etcd /health -m 8 | grep -q '"health":"true"'; then continue; fi
        boot_restart_pod "$pod"
    done
}
