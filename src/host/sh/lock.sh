# shellcheck shell=sh
# boot_lock -s|-x SECONDS ID HOLDER: holds the host's lock for as long as heartbeats arrive on
# stdin, so that neither a killed run nor a silent link leaves it behind. Follows orphans.sh and renames.sh.

boot_holders() {
    for note in /run/boot/holders/*; do
        [ -e "$note" ] || continue
        if kill -0 "${note##*/}" 2>/dev/null; then
            read -r id who <"$note" && printf '%s %s %s\n' "${note##*/}" "$id" "$who"
        else
            rm -f "$note"
        fi
    done
}

boot_lock() {
    [ -d /run/boot/holders ] || (umask 077 && mkdir -p /run/boot/holders)
    exec 9>>/run/boot/lock
    # A holder leaves its note only once it has the lock, so one with no note yet gets a moment.
    if ! flock -n "$1" 9 && { [ -n "$(boot_holders)" ] || ! flock -w 2 "$1" 9; }; then
        boot_holders | while read -r pid id who; do
            case $id in
            # This run, from before its link dropped.
            "$3") pkill -P "$pid" || kill "$pid" ;;
            "${3%/*}"/*) printf 'twice %s\n' "${id#*/}" ;;
            *) printf 'waiting %s\n' "$who" ;;
            esac
        done
        flock -w "$2" "$1" 9 || { echo busy && exit 1; }
    fi
    # $$ may name a parent shell, which does not hold the lock.
    read -r self _ </proc/self/stat
    printf '%s %s\n' "$3" "$4" >"/run/boot/holders/$self"
    [ "$1" = -s ] || boot_await_orphans 30
    # While that folder exists, a detached script is still at work, and does its own renames.
    [ "$1" = -s ] || [ -e /run/boot/staged ] || boot_finish_renames || true
    echo locked
    while [ -n "$(timeout 45 head -n 1 9>&-)" ]; do :; done
    rm -f "/run/boot/holders/$self"
}
