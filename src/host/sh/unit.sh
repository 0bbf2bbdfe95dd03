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

# boot_lasts UNIT SECONDS. A unit with bad settings often starts, and exits a moment later.
boot_lasts() {
    started=$(systemctl show -p InvocationID --value -- "$1")
    for _ in $(seq "$2"); do
        sleep 1
        systemctl is-active --quiet -- "$1" &&
            [ "$started" = "$(systemctl show -p InvocationID --value -- "$1")" ] || return 1
    done
}

# boot_recovers VERB UNIT
boot_recovers() {
    boot_restart "$1" "$2" && boot_lasts "$2" 3 || return 1
    # containerd stays up without the plugins that failed to load.
    [ "$2" != containerd ] ||
        ! timeout 20 ctr plugins ls 2>&1 | grep -Eq '^io\.containerd\.(grpc|cri)\.v1 .* error|unknown service'
}

# boot_stay_up UNIT...: ends the script unless they run, and do not restart, for a few seconds.
boot_stay_up() {
    for unit; do
        if ! boot_lasts "$unit" 3; then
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

# boot_unit_failed UNIT CAUSE
boot_unit_failed() {
    journalctl --no-pager -o cat -n 15 -u "$1" | cut -c1-400
    printf '@cause %s\n' "$2"
    boot_last_errors "$1"
    echo "@hint see journalctl -u $1 on the host, and the files that systemctl cat $1 names"
    exit 1
}

# boot_start_unit UNIT VERB CHECK: starts a unit that is stopped. With CHECK, a service must then
# stay up, and for longer if it has been exiting.
boot_start_unit() {
    exits=$(systemctl show -p NRestarts --value -- "$1")
    watch=0
    if ! systemctl is-active --quiet -- "$1"; then
        boot_restart "$2" "$1" || boot_unit_failed "$1" "$1 did not start"
        watch=3
    fi
    [ "${exits:-0}" -eq 0 ] || watch=10
    case $1 in *.timer) watch=0 ;; esac
    [ -z "$3" ] || boot_lasts "$1" $watch || boot_unit_failed "$1" "$1 keeps exiting"
}

# boot_apply_unit UNIT VERB START CHECK. VERB is restart or reload-or-restart. With START it also
# starts a unit that is stopped. With CHECK, the unit must stay healthy.
boot_apply_unit() {
    systemctl daemon-reload
    if [ ! -e "$boot_run/restart/$1" ]; then
        [ -z "$3" ] || boot_start_unit "$1" "$2" "$4"
        return
    fi
    restart=${4:+boot_recovers}
    if ! ${restart:-boot_restart} "$2" "$1"; then
        if [ -z "$restart" ] || [ ! -e "$boot_rollback/$1/paths" ]; then
            boot_unit_failed "$1" "$1 did not start"
        fi
        journalctl --no-pager -o cat -n 15 -u "$1"
        echo "@cause $1 did not stay healthy with its new files"
        boot_last_errors "$1"
        boot_roll_back_unit "$2" "$1"
    fi
    rm -rf -- "${boot_rollback:?}/$1" "$boot_run/restart/$1"
}
