# shellcheck shell=sh
# A power cut between two renames could part a certificate from its key. So boot_staged lists its
# renames before the first, and the next run to lock the host does those that are left.

boot_renames=/var/lib/boot/renames

boot_finish_renames() {
    [ -e "$boot_renames" ] || return 0
    while IFS= read -r renamed; do
        set -- "${renamed%/*}/.boot-staged-${renamed##*/}"
        [ ! -e "$1" ] || { mv -fT -- "$1" "$renamed" && sync -d -- "${renamed%/*}/"; } || return
    done <"$boot_renames"
    rm -f "$boot_renames"
}
