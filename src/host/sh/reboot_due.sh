# shellcheck shell=sh
# Whether the distribution asks for a reboot. It changes nothing.

# Debian's kernels write the flag only through a hook that may not be installed.
boot_has_newer_kernel() {
    running=/boot/vmlinuz-$(uname -r)
    [ -e "$running" ] || return 1
    # Another flavour, such as -rt beside -amd64, is no update of this one.
    [ "$(printf '%s\n' /boot/vmlinuz-*-"${running##*-}" "$running" | grep -vF '*' | sort -V | tail -n 1)" != "$running" ]
}

boot_reboot_is_due() {
    [ ! -e /run/reboot-required ] && [ ! -e /run/reboot-needed ] || return 0
    if command -v apt-get >/dev/null; then
        boot_has_newer_kernel
    elif command -v zypper >/dev/null; then
        zypper needs-rebooting >/dev/null 2>&1
        [ $? -eq 102 ]
    elif command -v dnf >/dev/null; then
        # It also exits 1 when its plugin is missing. rpm then tells of a newer kernel at least.
        said=$(dnf --cacheonly --disablerepo='*' needs-restarting -r 2>&1) && return 1
        case $said in *"Reboot is required"*) return 0 ;; esac
        newest=$(rpm -q --last kernel-core 2>/dev/null | sed -n '1s/^kernel-core-\([^ ]*\) .*/\1/p')
        [ -n "$newest" ] && [ "$newest" != "$(uname -r)" ]
    else
        return 1
    fi
}
