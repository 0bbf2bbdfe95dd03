# shellcheck shell=sh
# Prints a node's certificates under "== FILE" headings. Only certificate blocks get through, since
# some of these files also hold a key.

certificates() { sed -n '/^-----BEGIN CERTIFICATE-----/,/^-----END CERTIFICATE-----/p'; }

for file in /etc/kubernetes/pki/*.crt /etc/kubernetes/pki/etcd/*.crt \
    /var/lib/kubelet/pki/kubelet.crt /var/lib/kubelet/pki/kubelet-client-current.pem \
    /var/lib/kubelet/pki/kubelet-server-current.pem; do
    [ -f "$file" ] || continue
    printf '\n== %s\n' "$file"
    certificates <"$file"
done
for file in /etc/kubernetes/*.conf; do
    [ -f "$file" ] || continue
    printf '\n== %s\n' "$file"
    sed -n 's/^ *client-certificate-data: *//p' "$file" | base64 -di | certificates
done
