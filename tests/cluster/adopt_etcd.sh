# shellcheck shell=sh disable=SC2154
# Run on a bare host that has /usr/bin/etcd: starts it under a CA of its own. The caller sets address.
cd /root || exit
key="-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
# shellcheck disable=SC2086 # Several arguments.
{
    openssl req -x509 $key -subj /CN=etcd-ca -keyout ca.key -out ca.crt
    for name in server client; do
        openssl req -x509 $key -subj /CN=$name -CA ca.crt -CAkey ca.key -keyout $name.key -out $name.crt \
            -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:$address"
    done
} 2>/dev/null
systemd-run --quiet /usr/bin/etcd --data-dir /root/data --listen-client-urls "https://$address:2379" \
    --advertise-client-urls "https://$address:2379" --cert-file /root/server.crt --key-file /root/server.key \
    --client-cert-auth --trusted-ca-file /root/ca.crt
