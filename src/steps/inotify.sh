# shellcheck shell=sh
# Raises the inotify limits, and never lowers one. All pods that run as root share root's 128
# instances, so the kernel's default runs out at a few dozen pods.

inotify=/proc/sys/fs/inotify
inotify_floors='max_user_instances=8192 max_user_watches=524288'
# The name sorts before 99-sysctl.conf, so that the administrator's own values win at boot.
inotify_settings=/etc/sysctl.d/90-boot-inotify.conf

# Changes nothing. A host that is a container has its machine's limits, and cannot write them.
inotify_is_enough() {
    for floor in $inotify_floors; do
        limit=$inotify/${floor%=*}
        [ ! -w "$limit" ] || [ "$(cat "$limit")" -ge "${floor#*=}" ] || return 1
    done
}

# Follows lib.sh. The file comes first, since a later run looks only at the running values.
inotify_raise() {
    wanted=
    for floor in $inotify_floors; do
        now=$(cat "$inotify/${floor%=*}")
        wanted="$wanted ${floor%=*}=$((now > ${floor#*=} ? now : ${floor#*=}))"
    done
    boot_claim "$inotify_settings"
    # shellcheck disable=SC2086 # a list
    { echo '# Written by boot.' && printf 'fs.inotify.%s\n' $wanted; } | boot_write "$inotify_settings" 644
    for setting in $wanted; do echo "${setting#*=}" >"$inotify/${setting%=*}"; done
}
