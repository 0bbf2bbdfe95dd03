# shellcheck shell=sh
# Asks a component of this host's control plane for its health.

# boot_status URL [SECONDS [CURL-OPTION...]]: the HTTP status, or 000.
boot_status() (
    url=$1 seconds=${2:-3}
    shift $(($# < 2 ? $# : 2))
    curl -gsk -m "$seconds" --noproxy '*' -o /dev/null -w '%{http_code}' "$@" "$url" || true
)

# boot_is_ready URL [SECONDS]. A server may refuse anonymous requests by its settings, but one that
# is still starting refuses everyone. So a refusal is asked again, with a login.
boot_is_ready() (
    case $(boot_status "$@") in 200) exit 0 ;; 401 | 403) ;; *) exit 1 ;; esac
    login=/etc/kubernetes/pki/apiserver-kubelet-client
    [ -s $login.crt ] || exit 0
    # If it takes no such login, as after an expiry, its refusal is the best sign of life.
    case $(boot_status "$1" "${2:-3}" --cert $login.crt --key $login.key) in 200 | 401) ;; *) exit 1 ;; esac
)
