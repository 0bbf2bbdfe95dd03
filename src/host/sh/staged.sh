# shellcheck shell=sh disable=SC2154
# shellcheck disable=SC2030,SC2031 # The helpers run inside the subshell of boot_staged.
# Keeps kubeadm away from the files in use, since it writes them in place, and on a full disk leaves
# them cut short. Follows lib.sh and renames.sh.

# boot_same FILE FILE. Not every host has cmp.
boot_same() {
    [ -f "$1" ] && [ -f "$2" ] && [ "$(sha256sum <"$1")" = "$(sha256sum <"$2")" ]
}

# boot_staged FOLDER PROGRAM ARGUMENT...: runs a program that sees a private copy in place of FOLDER,
# then puts the files that it changed in place. If the program fails, or one file does not fit, none
# changes. The program can neither delete a file nor start or stop a unit.
boot_staged() (
    live=$1 stage=$boot_run/staged
    shift
    boot_finish_renames || exit
    trap 'rm -rf --one-file-system "$stage"' EXIT
    boot_stage_folder || boot_fail "cannot copy $live to $stage" "make room in /run, then run the same command again"
    unshare -m sh -ec "$boot_in_stage" sh "$stage" "$live" "$@" || exit
    (cd "$stage/after" && find . -type f) >"$stage/files" || exit
    { boot_each_change boot_copy_beside && boot_list_renames; } || {
        boot_each_change boot_drop_beside
        boot_fail "cannot write in $live: $(tail -n 1 "$stage/error")" "make room on its disk, then run the same command again"
    }
    boot_finish_renames
)

# Of the subfolders, only kubeadm's own are copied: the others hold pods' volumes and copies of etcd.
boot_stage_folder() {
    rm -rf --one-file-system "$stage" && mkdir -p "$live" "$stage/before" "$stage/bin" &&
        (cd "$live" && find -L . -mindepth 1 -type d ! -name pki ! -name etcd ! -name manifests -prune -o \
            -type f -size -2048 ! -name '.boot-*' -exec cp -Lp --parents -t "$stage/before" {} +) &&
        cp -a "$stage/before" "$stage/after"
}

# Runs in the private mount namespace. systemctl still answers questions, because kubeadm chooses the
# kubelet's resolvConf by them. Its stand-in gets a mount of its own, because /run may be noexec.
# shellcheck disable=SC2016
boot_in_stage='
    mount --bind "$1/after" "$2"
    mount -t tmpfs -o size=64k tmpfs "$1/bin"
    printf "%s\n" "#!/bin/sh" "case \$1 in start | stop | restart) exit 0 ;; esac" \
        "exec $(command -v systemctl) \"\$@\"" >"$1/bin/systemctl"
    chmod 700 "$1/bin/systemctl"
    PATH=$1/bin:$PATH
    shift 2
    exec "$@"'

# boot_each_change FUNCTION: calls it with each changed copy, a hidden name beside the file in use,
# and that file. The comparison is with the first copy, since the kubelet may write to the folder too.
boot_each_change() {
    while IFS= read -r file; do
        ! boot_same "$stage/before/$file" "$stage/after/$file" || continue
        target=$(readlink -m -- "$live/$file")
        "$1" "$stage/after/$file" "${target%/*}/.boot-staged-${target##*/}" "$target" || return
    done <"$stage/files"
}

# Every file is written before any is renamed, so that a full disk cannot part a certificate from its key.
boot_copy_beside() { boot_copy "$1" "$2" 2>"$stage/error"; }
boot_drop_beside() { rm -f -- "$2"; }
boot_print_target() { printf '%s\n' "$3"; }
boot_list_renames() {
    { boot_each_change boot_print_target | boot_write "$boot_renames" 600 && sync -d "${boot_renames%/*}"; } 2>"$stage/error"
}
