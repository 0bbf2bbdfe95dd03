# shellcheck shell=sh disable=SC2154
# Has kubeadm read its documents. It only warns of a misspelt key, and then ignores it. Follows lib.sh.

# boot_unknown_keys FILE: sets `unknown` to a line for each key that kubeadm does not know.
boot_unknown_keys() {
    said=$(kubeadm config images list --config "$1" 2>&1) ||
        boot_fail "kubeadm rejects the settings: $(printf '%s\n' "$said" | grep -iv '^to see the stack' | tail -n 3 | tr '\n' ' ')" \
            "correct cluster.toml"
    unknown=$(printf '%s\n' "$said" | grep -o 'unknown field .*' | sort -u)
}

# boot_warn_of_unknown_keys, with the documents on stdin.
boot_warn_of_unknown_keys() {
    boot_write "$boot_run/checked.yaml" 600
    boot_unknown_keys "$boot_run/checked.yaml"
    rm -f "$boot_run/checked.yaml"
    [ -z "$unknown" ] || printf '%s\n' "$unknown" | sed 's/^/@warning kubeadm ignores a key in cluster.toml: /'
}
