# shellcheck shell=sh
# Reaches this host's own etcd member through its JSON gateway, which needs neither the
# Kubernetes API nor a container.

# boot_etcd PATH CURL-ARGUMENT... With $etcd_url set, it asks that member instead.
boot_etcd() {
    manifest=/etc/kubernetes/manifests/etcd.yaml
    pki=/etc/kubernetes/pki/etcd
    [ -e $manifest ] || { echo "$manifest does not exist" >&2 && return 1; }
    url=$(sed -n "/--advertise-client-urls=/ { s/.*-urls=//; s/[,'\"].*//; p; q; }" $manifest)
    path=$1
    shift
    curl -gsS --noproxy '*' --connect-timeout 3 --cacert $pki/ca.crt \
        --cert $pki/healthcheck-client.crt --key $pki/healthcheck-client.key "$@" "${etcd_url:-$url}$path"
}
