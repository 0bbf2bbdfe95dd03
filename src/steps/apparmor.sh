# shellcheck shell=sh
# AppArmor. apparmor_is_settled changes nothing; apparmor_start follows lib.sh.

# A unit that is masked, missing or held back by its own conditions is left so.
apparmor_is_settled() {
    state=$(systemctl show -p LoadState,UnitFileState,ConditionResult,ConditionTimestampMonotonic apparmor)
    has() { printf '%s\n' "$state" | grep -qx "$1"; }
    ! has LoadState=loaded ||
        { has UnitFileState=enabled && has ConditionResult=no && ! has ConditionTimestampMonotonic=0; }
}

apparmor_start() {
    ! apparmor_is_settled || return 0
    systemctl is-enabled --quiet apparmor || boot_undo apparmor 'systemctl disable --quiet apparmor'
    systemctl enable --quiet --now apparmor ||
        boot_fail "apparmor did not start" "see journalctl -u apparmor on the host"
}
