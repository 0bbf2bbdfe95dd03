# shellcheck shell=sh
# Reaches this host's own etcd member through its JSON gateway, which needs neither the
# Kubernetes API nor a container.

# boot_etcd PATH CURL-ARGUMENT... With $etcd_url set, it asks that member instead.
boot_etcd() {
    manifest=/etc/kubernetes/manifests/etcd.yaml
    pki=/etc/kubernetes/pki/etcd
    if [ ! -e $manifest ] && [ -e /var/lib/boot/pending/kubespray-etcd ]; then
        boot_etcd_unit "$@"
        return
    elif [ ! -e $manifest ] && grep -qs '"external": {' /var/lib/boot/node.json; then
        boot_external_etcd "$@"
        return
    fi
    [ -e $manifest ] || { echo "$manifest does not exist" >&2 && return 1; }
    url=$(sed -n "/--advertise-client-urls=/ { s/.*-urls=//; s/[,'\"].*//; p; q; }" $manifest)
    path=$1
    shift
    curl -gsS --noproxy '*' --connect-timeout 3 --cacert $pki/ca.crt \
        --cert $pki/healthcheck-client.crt --key $pki/healthcheck-client.key "$@" "${etcd_url:-$url}$path"
}

# Asks the member that Kubespray runs as a systemd unit, with that member's own certificate.
boot_etcd_unit() (
    value() { sed -n "/^ETCD_$1=/ { s/^[^=]*=//; s/['\"]//g; s/,.*//; p; q; }" /etc/etcd.env; }
    path=$1
    shift
    curl -gsS --noproxy '*' --connect-timeout 3 --cacert "$(value TRUSTED_CA_FILE)" --cert "$(value CERT_FILE)" \
        --key "$(value KEY_FILE)" "$@" "${etcd_url:-$(value ADVERTISE_CLIENT_URLS)}$path"
)

boot_api_flag() {
    sed -n "/- --$1=/ { s/.*--$1=//; s/['\"]//g; p; q; }" /etc/kubernetes/manifests/kube-apiserver.yaml
}

# Asks the first healthy member of an external etcd, or else any that answers, with the API server's own login.
boot_external_etcd() (
    path=$1 ca=$(boot_api_flag etcd-cafile) cert=$(boot_api_flag etcd-certfile) key=$(boot_api_flag etcd-keyfile)
    shift
    ask() {
        curl -gsS --noproxy '*' --connect-timeout 3 ${ca:+--cacert "$ca"} ${cert:+--cert "$cert" --key "$key"} "$@"
    }
    for url in $(boot_api_flag etcd-servers | tr , ' '); do
        case $(ask -m 8 "$url/health") in
        *'"health":"true"'*) chosen=$url && break ;;
        *'"health"'*) chosen=${chosen:-$url} ;;
        esac
    done
    [ -n "${chosen-}" ] || { echo "no member of the external etcd answers" >&2 && exit 1; }
    ask "$@" "$chosen$path"
)
