# shellcheck shell=sh disable=SC2154
# Expects $interfaces and $addresses (the node's), $pods (subnets) and $rules (a rich rule a line).
# Each change is made twice, running and saved, because a reload would drop whatever the user has
# allowed only until then. firewall-cmd is slow to start, so it is called as seldom as can be.

# firewalld_in running|saved|offline ARGUMENT...
firewalld_in() {
    case $1 in
    running) shift && firewall-cmd "$@" ;;
    saved) shift && firewall-cmd --permanent "$@" ;;
    offline) shift && firewall-offline-cmd "$@" ;;
    esac
}

# Prints "ZONE KIND VALUE" for each interface, source and rich rule, and for the default zone.
firewalld_list() {
    listing=$(firewalld_in "$1" --list-all-zones) || return
    printf '%s\n' "$listing" | awk '
        /^[^ \t]/ { zone = $1; if (/\(default/) print zone, "default" }
        $1 == "interfaces:" || $1 == "sources:" { for (i = 2; i <= NF; i++) print zone, $1, $i }
        $1 == "rule" { sub(/^[ \t]+/, ""); print zone, $0 }'
}

# The zones that other nodes' packets arrive in: by interface, or by a source that covers this node.
firewalld_zones() {
    for interface in $interfaces; do
        printf '%s\n' "$1" | awk -v name="$interface" '
            $2 == "default" { fallback = $1 }
            $2 == "interfaces:" && $3 == name { zone = $1 }
            END { if (zone == "") zone = fallback; if (zone == "") exit 1; print zone }' ||
            firewalld_in "${scopes%% *}" --get-default-zone
    done
    printf '%s\n' "$1" | while read -r zone kind source; do
        [ "$kind" = sources: ] || continue
        for address in $addresses; do
            case $(ip -o addr show to "$source" 2>/dev/null) in *" $address"[/\ ]*) echo "$zone" ;; esac
        done
    done
}

# firewalld_each_gap FUNCTION: calls FUNCTION SCOPE ZONE source|rich-rule LINES for what is missing.
firewalld_each_gap() {
    scopes=offline zones=
    ! systemctl is-active --quiet firewalld || scopes='running saved'
    for scope in $scopes; do
        have=$(firewalld_list "$scope") || return
        [ -n "$zones" ] || zones=$(firewalld_zones "$have" | sort -u)
        [ -n "$zones" ] || return 1
        for zone in $zones; do
            gap=$(printf '%s\n' "$rules" | firewalld_lacking "$zone")
            [ -z "$gap" ] || "$1" "$scope" "$zone" rich-rule "$gap" || return
        done
        # shellcheck disable=SC2086 # one subnet a line
        gap=$(printf '%s\n' $pods | firewalld_lacking 'trusted sources:')
        [ -z "$gap" ] || "$1" "$scope" trusted source "$gap" || return
    done
}

firewalld_lacking() {
    while read -r item; do
        case "
$have
" in *"
$1 $item
"*) ;; *) printf '%s\n' "$item" ;; esac
    done
}

firewalld_add() {
    where=$1 zone_flag=--zone=$2 kind=$3 items=$4 undo=
    set --
    while read -r item; do
        set -- "$@" "--add-$kind=$item"
        undo="$undo '--remove-$kind=$item'"
    done <<ITEMS
$items
ITEMS
    if [ "$where" = running ]; then
        undo="firewall-cmd -q $zone_flag$undo"
    else
        undo="firewall-cmd -q --permanent $zone_flag$undo || firewall-offline-cmd -q $zone_flag$undo"
    fi
    boot_undo firewalld "$undo || true" && firewalld_in "$where" -q "$zone_flag" "$@"
}

firewalld_is_open() { firewalld_each_gap false; }

firewalld_open() { firewalld_each_gap firewalld_add; }

firewalld_disable() {
    ! systemctl is-enabled --quiet firewalld || boot_undo firewalld 'systemctl enable --quiet firewalld'
    ! systemctl is-active --quiet firewalld || boot_undo firewalld 'systemctl start firewalld'
    systemctl disable --quiet --now firewalld
}
