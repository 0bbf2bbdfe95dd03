# shellcheck shell=sh
# boot_verify_network SECONDS PORTS SERVICE POD...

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

boot_verify_network() {
    seconds=$1 ports=$2 service=$3
    shift 3
    boot_reach "$seconds" "$@" ||
        boot_fail "this node cannot reach a DNS pod ($*) after $seconds seconds" \
            "allow $ports between all nodes, in firewalls and security groups, then run the same command again"
    boot_reach "$seconds" "$service" ||
        boot_fail "this node reaches a DNS pod, but not its Service at $service" \
            "see the log of this node's kube-proxy pod"
}
