# shellcheck shell=sh
# The start of the probe: what a member runs with. Its sections are like those of facts.sh.

printf '\n== installed\n'
for record in /var/lib/boot/installed/*; do
    case $record in *.sums | *.stat | *\*) continue ;; esac
    read -r version _ <"$record" && echo "${record##*/} $version"
done

if [ -s /var/lib/boot/sealed.sums ]; then
    printf '\n== sealed\n'
    set --
    while IFS= read -r line; do
        printf '%s\n' "$line"
        set -- "$@" "${line#*  }"
    done </var/lib/boot/sealed.sums
    printf '\n== sealed-now\n'
    sha256sum -z -- "$@" 2>/dev/null | tr '\0' '\n'
fi

set --
for file in /etc/kubernetes/pki/apiserver*.crt /etc/kubernetes/pki/front-proxy-client.crt \
    /etc/kubernetes/pki/etcd/server.crt /etc/kubernetes/pki/etcd/peer.crt \
    /etc/kubernetes/pki/etcd/healthcheck-client.crt /etc/kubernetes/admin.conf \
    /etc/kubernetes/controller-manager.conf /etc/kubernetes/scheduler.conf \
    /var/lib/kubelet/pki/kubelet-client-current.pem; do
    [ ! -e "$file" ] || set -- "$@" "$file"
done
# Some of these files also hold a key, which stays here.
[ $# -eq 0 ] || awk 'FNR == 1 { print "\n== leaf " FILENAME; inside = 0 }
    /-BEGIN CERTIFICATE-/ { inside = 1 }
    inside { print }
    /-END CERTIFICATE-/ { inside = 0 }
    $1 == "client-certificate-data:" { print $2 }' "$@"

