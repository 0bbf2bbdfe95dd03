# shellcheck shell=sh
# What units last complained of, for a wait that has run out. It changes nothing.

# boot_last_errors UNIT...: a cause for each unit that has logged an error in the last five
# minutes.
boot_last_errors() (
    journalctl --sync 2>/dev/null || true
    for unit; do
        line=$(journalctl --no-pager -o cat -n 500 --since -5min -u "$unit" 2>/dev/null |
            grep -E '^([EF][0-9]{4} |Error|containerd: )|level=(error|fatal)' | tail -n 1 |
            sed -E 's/^[EF][0-9]{4} [^]]*\] //; s/^time="[^"]*" level=[a-z]+ (msg=)?//' | cut -c1-400)
        [ -z "$line" ] || printf '@cause the last error of %s: %s\n' "$unit" "$line"
    done
)

boot_node_errors() { boot_last_errors kubelet containerd crio; }

# boot_time_out CAUSE [HINT]: as boot_fail, for a wait that depends on the kubelet.
boot_time_out() {
    printf '@cause %s\n' "$1"
    boot_node_errors
    [ -z "${2-}" ] || printf '@hint %s\n' "$2"
    exit 1
}
