# shellcheck shell=sh
# Functions that every changing script may call. They run as root under `set -e`.
# Scripts flush a file with `sync -d`, because without the flag uutils flushes the whole host.

boot_state=/var/lib/boot
boot_run=/run/boot

# Ends the script. Boot shows the first argument as the cause and the second as the hint.
boot_fail() {
    printf '@cause %s\n' "$1"
    [ -z "${2-}" ] || printf '@hint %s\n' "$2"
    exit 1
}

boot_folders() {
    [ -d "$boot_state/pending" ] && [ -d "$boot_run/restart" ] && return
    (umask 077 && mkdir -p "$boot_state/pending" "$boot_run/restart")
}

# Lists a path as boot's, and keeps what was there first, so that a reset can put it back.
boot_claim() {
    ! grep -qsxF -- "$1" "$boot_state/files" || return 0
    if [ -e "$1" ] || [ -L "$1" ]; then
        mkdir -p "$boot_state/original${1%/*}"
        cp -PpT -- "$1" "$boot_state/original$1"
        [ -L "$1" ] || sync -d -- "$boot_state/original$1"
    fi
    printf '%s\n' "$1" >>"$boot_state/files"
    # After a power cut, a file of boot's that is not listed would pass for the host's own.
    sync -d -- "$boot_state/files"
}

# Undoes boot_claim.
boot_release() {
    if [ -e "$boot_state/original$1" ] || [ -L "$boot_state/original$1" ]; then
        cp -PpT -- "$boot_state/original$1" "${1%/*}/.boot-new"
        mv -fT -- "${1%/*}/.boot-new" "$1"
    else
        rm -f -- "$1"
    fi
    grep -vxF -- "$1" "$boot_state/files" >"$boot_state/files.new" || [ $? -eq 1 ]
    mv -f "$boot_state/files.new" "$boot_state/files"
    rm -f -- "$boot_state/original$1"
}

# boot_write PATH MODE [OWNER], from stdin. The file is staged in its own folder, so that the
# rename is atomic and the file gets that folder's SELinux label.
boot_write() (
    folder=${1%/*}
    [ -d "$folder/" ] || mkdir -p -- "$folder"
    staged=$folder/.boot-new
    trap 'rm -f -- "$staged"' EXIT
    umask 077
    # Without -C the write would follow a link that someone left in a shared folder.
    set -C
    [ ! -e "$staged" ] || rm -f -- "$staged"
    cat >"$staged" && chown -- "${3:-root:root}" "$staged" && chmod "$2" "$staged" &&
        sync -d -- "$staged" && mv -fT -- "$staged" "$1" && trap - EXIT
)

# boot_copy FROM TO: atomic, with the same owner and mode.
boot_copy() (
    mode=$(stat -L -c %a -- "$1") && owner=$(stat -L -c %u:%g -- "$1") &&
        boot_write "$2" "$mode" "$owner" <"$1"
)

# boot_rewrite PATH, from stdin: edits a file of the host's own, keeping its owner, mode and label.
boot_rewrite() (
    path=$(readlink -f -- "$1")
    boot_write "$path" "$(stat -c %a -- "$path")" "$(stat -c %u:%g -- "$path")" &&
        printf '%s\n' "$path" | boot_label
)

# Gives the paths on stdin the labels that SELinux's rules have for their names.
boot_label() {
    if [ -e /sys/fs/selinux/enforce ] && command -v restorecon >/dev/null; then
        xargs -d '\n' restorecon --
    fi
}

# boot_undo NAME COMMAND: called before a change, with the line of shell that reverses it.
# A reset runs each script in undo/, whose newest line is first.
boot_undo() (
    script=$boot_state/undo/$1.sh
    ! grep -qsxF -- "$2" "$script" || exit 0
    { printf '%s\n' "$2" && { [ ! -e "$script" ] || cat "$script"; }; } | boot_write "$script" 600
)

# Called before a unit's file changes, so that the restart is still owed if the run is killed.
boot_owe_restart() {
    ! systemctl is-active --quiet -- "$1" || : >"$boot_run/restart/$1"
}

# boot_restart restart|reload-or-restart UNIT. systemd refuses a unit that has just started often,
# as one does that fails until boot mends its files.
boot_restart() {
    systemctl reset-failed -- "$2" 2>/dev/null || true
    systemctl "$1" -- "$2"
}

boot_folders
