# shellcheck shell=sh disable=SC2154
# Proves that a pod runs on this node, and that DNS answers it. Follows lib.sh.

# boot_reach SECONDS ADDRESS...: whether any of the addresses accepts a connection to DNS.
boot_reach() {
    until=$(($(date +%s) + $1))
    shift
    # Tries start short, since a packet that is sent before the route exists is lost.
    patience=0.3
    while [ "$(date +%s)" -lt "$until" ]; do
        for address; do
            # shellcheck disable=SC2016
            timeout $patience bash -c ': <"/dev/tcp/$0/53"' "$address" 2>/dev/null && return
        done
        sleep 0.2
        if [ $patience = 0.3 ]; then patience=1; else patience=0.3; fi
    done
    return 1
}

# boot_find_pod SECONDS MARK: sets `pod` to the process that has MARK in its environment. The host
# knows of it a second or two before the API does.
boot_find_pod() {
    until=$(($(date +%s) + $1))
    while :; do
        pod=$(grep -lszxF -- "$2" /proc/[0-9]*/environ | head -n 1 | cut -d / -f 3)
        [ -z "$pod" ] || return 0
        [ "$(date +%s)" -lt "$until" ] || boot_fail "a pod did not start on this node within $1 seconds" \
            "mend the cause, then run the same command again"
        sleep 0.2
    done
}

# boot_question NAME: a DNS query for the name's address.
boot_question() {
    printf '\142\164\001\000\000\001\000\000\000\000\000\000'
    printf '%s\n' "${1%.}" | tr . '\n' | while IFS= read -r label; do
        printf '%b%s' "\\0$(printf %o ${#label})" "$label"
    done
    printf '\000\000\001\000\001'
}

# boot_ask PID SECONDS ADDRESS NAME: prints the response code that DNS gives in the network of that
# process, or nothing. sed writes the query whole, where bash and uutils' dd would send a packet for
# each line.
boot_ask() {
    # shellcheck disable=SC2016
    flags=$(boot_question "$4" | nsenter -t "$1" -n timeout "$2" bash -c \
        'exec 3<>"/dev/udp/$0/53" && sed "" >&3 && dd bs=512 count=1 <&3' "$3" 2>/dev/null |
        od -An -tu1 -j3 -N1 2>/dev/null) || true
    [ -z "$flags" ] || echo $((flags % 16))
}

# boot_answers SECONDS CODES NAME ADDRESS...: whether any address gives the pod one of these codes.
boot_answers() {
    until=$(($(date +%s) + $1)) codes=$2 name=$3 patience=0.5
    shift 3
    while [ "$(date +%s)" -lt "$until" ]; do
        for address; do
            code=$(boot_ask "$pod" $patience "$address" "$name")
            case " $codes " in *" ${code:-none} "*) return 0 ;; esac
        done
        sleep 0.2
        patience=2
    done
    return 1
}

# boot_verify_host SECONDS PORTS SERVICE DNS-POD...
boot_verify_host() {
    seconds=$1 ports=$2 service=$3
    shift 3
    boot_reach "$seconds" "$@" ||
        boot_fail "this node cannot reach a DNS pod ($*) after $seconds seconds" \
            "allow $ports between all nodes, in firewalls and security groups, then run the same command again"
    boot_reach "$seconds" "$service" ||
        boot_fail "this node reaches a DNS pod, but not its Service at $service" \
            "see the log of this node's kube-proxy pod"
}

# boot_verify_dns SECONDS DOMAIN SERVICE DNS-POD...: follows boot_find_pod.
boot_verify_dns() {
    # The kubelet knows a hosted cluster's domain, which boot may not.
    domain=$(awk '$1 == "search" && $3 ~ /^svc\./ { print substr($3, 5) }' "/proc/$pod/root/etc/resolv.conf" 2>/dev/null) || true
    seconds=$1 own=kubernetes.default.svc.${domain:-$2} service=$3
    shift 3
    boot_answers "$seconds" 0 "$own" "$@" ||
        boot_fail "a pod on this node cannot resolve $own at a DNS pod ($*), though the node reaches it" \
            "see the DNS pods' log; let the firewall forward pod traffic, and any network policy let pods in kube-system use DNS"
    boot_answers "$seconds" 0 "$own" "$service" ||
        boot_fail "a pod on this node gets answers from a DNS pod, but not from its Service at $service" \
            "see the log of this node's kube-proxy pod, and check that the module br_netfilter is loaded"
}

# boot_verify_forwarding SECONDS NAME SERVICE: follows boot_find_pod. A host that cannot resolve the
# name itself may be cut off on purpose, and so may a DNS that denies it (3) or refuses it (5).
boot_verify_forwarding() {
    resolver=$(awk '$1 == "nameserver" { print $2; exit }' /etc/resolv.conf 2>/dev/null) || true
    [ -n "$resolver" ] && [ "$(boot_ask $$ 0.5 "$resolver" "$2")" = 0 ] || return 0
    boot_answers "$1" '0 3 5' "$2" "$3" ||
        boot_fail "this node resolves $2, but its pods cannot" \
            "the DNS pods ask the name servers of their own nodes, which must not be on loopback; set resolvConf in [kubelet] to a file with others, then delete those pods. If pods need no outside names, add --ignore-preflight-errors=OutsideNames"
}
