# shellcheck shell=sh disable=SC2154
# Restarts a unit for its changed files, and puts the files back if it does not recover.
# Follows lib.sh. The copies are in memory, like the note that the restart is due.

boot_rollback=$boot_run/rollback

# boot_keep PATH UNIT...: called before a file changes that these units run with.
boot_keep() (
    path=$1
    shift
    for unit; do
        systemctl is-active --quiet -- "$unit" || continue
        kept=$boot_rollback/$unit
        # Without a restart due, any copies are from a change that is over.
        [ -e "$boot_run/restart/$unit" ] || rm -rf -- "$kept"
        mkdir -p -- "$kept"
        printf '%s\n' "$@" >>"$kept/units"
        ! grep -qsxF -- "$path" "$kept/paths" || continue
        [ ! -e "$path" ] || boot_copy "$path" "$kept/files$path"
        printf '%s\n' "$path" >>"$kept/paths"
    done
)

# boot_recovers VERB UNIT. A unit with bad settings often starts, and exits a moment later.
boot_recovers() {
    boot_restart "$1" "$2" || return 1
    started=$(systemctl show -p InvocationID --value -- "$2")
    sleep 3
    systemctl is-active --quiet -- "$2" &&
        [ "$started" = "$(systemctl show -p InvocationID --value -- "$2")" ] || return 1
    # containerd stays up without the plugins that failed to load.
    [ "$2" != containerd ] ||
        ! timeout 20 ctr plugins ls 2>&1 | grep -Eq '^io\.containerd\.(grpc|cri)\.v1 .* error|unknown service'
}

# boot_stay_up UNIT...: ends the script unless they run, and do not restart, for a few seconds.
boot_stay_up() {
    for unit; do
        started=$(systemctl show -p InvocationID --value -- "$unit")
        sleep 3
        if ! systemctl is-active --quiet -- "$unit" ||
            [ "$started" != "$(systemctl show -p InvocationID --value -- "$unit")" ]; then
            journalctl --no-pager -o cat -n 15 -u "$unit"
            boot_fail "$unit did not stay up after the step" "mend the host and the step, then run the same command again"
        fi
    done
}

# boot_restore_files UNIT: fails unless every file is as it was.
boot_restore_files() {
    kept=$boot_rollback/$1
    while IFS= read -r path; do
        if [ -e "$kept/files$path" ]; then
            boot_claim "$path" && boot_copy "$kept/files$path" "$path" || return 1
        elif grep -qsxF -- "$path" "$boot_state/files"; then
            boot_release "$path" && [ ! -e "$path" ] || return 1
        fi
    done <"$kept/paths"
    systemctl daemon-reload
}

# boot_roll_back_unit VERB UNIT: always ends the script, with the outcome as its cause.
boot_roll_back_unit() {
    echo "@activity putting the previous files of $2 back"
    boot_restore_files "$2" || boot_fail "the previous files could not be put back" \
        "check the host's free disk space; copies of them are in $boot_rollback/$2/files"
    # Other units that read the same files may have restarted with the new ones.
    sort -u "$boot_rollback/$2/units" | while IFS= read -r other; do
        [ "$other" = "$2" ] || [ -e "$boot_run/restart/$other" ] || systemctl try-restart -- "$other" || true
    done
    boot_recovers "$1" "$2" || boot_fail "the previous files are back, but $2 does not run with them either" \
        "see journalctl -u $2 on the host"
    rm -rf -- "${boot_rollback:?}/$2" "$boot_run/restart/$2"
    boot_fail "the previous files are back, and $2 is healthy again" "correct cluster.toml, then run the same command again"
}

# boot_apply_unit UNIT VERB START CHECK. VERB is restart or reload-or-restart. With START it also
# starts a unit that is stopped. With CHECK, a unit that was running must stay healthy.
boot_apply_unit() {
    systemctl daemon-reload
    if [ -e "$boot_run/restart/$1" ]; then
        restart=${4:+boot_recovers}
    elif [ -n "$3" ] && ! systemctl is-active --quiet -- "$1"; then
        restart=
    else
        return 0
    fi
    if ! ${restart:-boot_restart} "$2" "$1"; then
        journalctl --no-pager -o cat -n 15 -u "$1"
        [ -n "$restart" ] && [ -e "$boot_rollback/$1/paths" ] ||
            boot_fail "$1 did not start" "see journalctl -u $1 on the host"
        echo "@cause $1 did not stay healthy with its new files"
        boot_roll_back_unit "$2" "$1"
    fi
    rm -rf -- "${boot_rollback:?}/$1" "$boot_run/restart/$1"
}
