# shellcheck shell=sh
# Functions that report the state of declared resources. They change nothing.

section() { printf '\n== %s\n' "$1"; }

# see_content PATH SHA256: prints a file that differs from what is wanted, for the plan's diff.
see_content() {
    case $sums in
    *"$2  $1"*) ;;
    *) [ ! -f "$1" ] || { section "content $1" && head -c 262144 -- "$1" | base64 -w 0; } ;;
    esac
}

see_files() {
    for path; do
        shift
        [ ! -e "$path" ] || set -- "$@" "$path"
    done
    [ $# -gt 0 ] || return 0
    section stat
    stat -L -c '%a %U %G %u %g %n' -- "$@"
    # -z leaves odd names unescaped. Configuration refuses names with a line break.
    sums=$(sha256sum -z -- "$@" | tr '\0' '\n')
    section sums
    printf '%s\n' "$sums"
}

see_units() {
    section units
    systemctl show -p Id,LoadState,ActiveState,UnitFileState,NRestarts,ActiveEnterTimestampMonotonic -- "$@"
    section uptime
    read -r uptime _ </proc/uptime && echo "${uptime%.*}"
    section restart
    for unit; do
        [ ! -e "/run/boot/restart/$unit" ] || echo "$unit"
    done
}

see_download() {
    record=/var/lib/boot/installed/$1
    [ -e "$record" ] && read -r label <"$record" || return 0
    section "download $1"
    now=$(cut -c67- "$record.sums" | xargs -d '\n' stat -c '%s %Y %Z %i %a')
    if [ "$now" = "$(cat "$record.stat")" ] || { sha256sum -c --status "$record.sums" &&
        ! printf '%s\n' "$now" | grep -qv ' 755$'; }; then
        echo "$label intact"
    else
        echo "$label altered"
    fi
}

# The shell's own `read` takes a byte at a time, which these files answer only once.
see_sysctls() {
    section sysctls
    (cd /proc/sys && grep -H '' -- "$@")
}

# A module that is built in has no entry in lsmod, and not always one in /sys/module.
see_module() {
    case $1 in
    overlay) [ -d /sys/module/overlay ] || grep -qw overlay /proc/filesystems ;;
    br_netfilter) [ -e /proc/sys/net/bridge/bridge-nf-call-iptables ] ;;
    *) [ -d "/sys/module/$1" ] ;;
    esac && section "module $1"
}

see_check() {
    timeout 60 sh -s >/dev/null && section "check $1"
}
