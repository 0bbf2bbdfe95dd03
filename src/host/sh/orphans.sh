# shellcheck shell=sh
# A script outlives a killed run or a dropped link until it next prints, and it has the same
# temporary files as the one that repeats it. So each script is noted, and the next run waits.

boot_scripts=/run/boot/scripts

# boot_identify PID: sets `identity` to the id and start time of a process that still runs.
boot_identify() {
    { read -r identity <"/proc/$1/stat"; } 2>/dev/null || return 1
    # shellcheck disable=SC2086 # One argument for each field.
    set -- $identity
    identity="$1 ${22}"
    [ "$3" != Z ]
}

# A host that was never locked has no folder for the note, and a full one must not stop the script.
boot_note_script() { { boot_identify self && echo "$identity" >>"$boot_scripts"; } 2>/dev/null || true; }

# boot_await_orphans SECONDS, with the exclusive lock. A script that takes longer is most likely
# only waiting, and would hold up a repair.
boot_await_orphans() {
    [ -e "$boot_scripts" ] || return 0
    deadline=$(($(date +%s) + $1))
    while read -r pid started; do
        while boot_identify "$pid" && [ "$identity" = "$pid $started" ] && [ "$(date +%s)" -lt $deadline ]; do
            sleep 0.2
        done
    done <"$boot_scripts"
    rm -f "$boot_scripts"
}
