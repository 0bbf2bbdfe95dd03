# shellcheck shell=sh disable=SC2154
# Expects $vrrp: 4, 6 or nothing. Rules are arguments, spelled as `ufw show added` spells them.

# ufw knows VRRP only from 0.36.2, so that rule goes in its file of raw rules.
six=${vrrp:+${vrrp#4}}
raw_file=/etc/ufw/before$six.rules
raw_rule="ufw$six-before-input -p 112 -m comment --comment boot-vrrp -j ACCEPT"

ufw_missing() {
    added=$(ufw show added) || return
    added=$(printf '%s\n' "$added" | sed "s/ comment '.*//")
    for rule; do
        printf '%s\n' "$added" | grep -qxF "ufw $rule" || printf '%s\n' "$rule"
    done
}

# ufw_raw -C|-I|-D
ufw_raw() {
    # shellcheck disable=SC2086
    "ip${six}tables" -w "$1" $raw_rule
}

ufw_is_open() {
    missing=$(ufw_missing "$@") && [ -z "$missing" ] || return 1
    [ -z "$vrrp" ] || { grep -qxF -- "-A $raw_rule" "$raw_file" && ufw_raw -C; }
}

ufw_open() {
    ufw_missing "$@" >"$boot_run/ufw"
    while read -r rule; do
        case $rule in
        route*) boot_undo ufw "ufw route delete ${rule#route } || true" ;;
        *) boot_undo ufw "ufw delete $rule || true" ;;
        esac
        # shellcheck disable=SC2086
        ufw $rule comment boot </dev/null
    done <"$boot_run/ufw"
    [ -n "$vrrp" ] || return 0
    boot_undo ufw "sed -i '/--comment boot-vrrp/d' $raw_file; ip${six}tables -w -D $raw_rule || true"
    if ! grep -qxF -- "-A $raw_rule" "$raw_file"; then
        awk -v rule="-A $raw_rule" '/^\*/ { table = $1 } table == "*filter" && $1 == "COMMIT" { print rule } 1' \
            "$raw_file" >"$boot_run/ufw"
        boot_rewrite "$raw_file" <"$boot_run/ufw"
    fi
    ufw_raw -C 2>/dev/null || ufw_raw -I
}

ufw_disable() {
    boot_undo ufw 'ufw --force enable'
    ufw disable
}
