# shellcheck shell=sh disable=SC2154
# Turns swap off for good. Follows lib.sh.

# A reset removes this mark rather than restoring the backup, so that later edits of fstab stay.
mark='#boot-swap-off#'

boot_swap_begin() {
    boot_undo swap 'systemctl daemon-reload && systemctl --no-block restart swap.target || true'
    # Generators hang zram devices on this target, and any swap partition that fstab does not list.
    if [ ! -L /etc/systemd/system/swap.target ]; then
        boot_undo swap 'systemctl unmask --quiet swap.target'
        systemctl mask --quiet --no-reload swap.target
    fi
    [ -e /etc/fstab ] || return 0
    awk -v mark="$mark" '$1 !~ /^#/ && $3 == "swap" { printf "%s", mark; found = 1 } 1
        END { exit !found }' /etc/fstab >"$boot_run/fstab" || return 0
    [ -e "$boot_state/fstab.backup" ] || boot_write "$boot_state/fstab.backup" 600 </etc/fstab
    boot_undo swap "sed -i --follow-symlinks 's/^$mark//' /etc/fstab"
    boot_rewrite /etc/fstab <"$boot_run/fstab"
}

# boot_swap_disable UNIT
boot_swap_disable() {
    boot_undo swap "systemctl enable --quiet -- '$1' && systemctl --no-block start -- '$1' || true"
    systemctl disable --quiet --no-reload -- "$1"
    # `disable` leaves a link that the unit's own [Install] section does not ask for.
    rm -f /etc/systemd/system/*.wants/"$1" /etc/systemd/system/*.requires/"$1"
    # If this fails, swapoff will say why.
    systemctl stop -- "$1" || true
}

boot_swap_off() {
    systemctl daemon-reload
    grep -q '^/' /proc/swaps || return 0
    swapoff -a || boot_fail "cannot turn swap off" \
        'free enough memory to hold what is swapped out, or reboot the host, or set swap = "allow"'
}
