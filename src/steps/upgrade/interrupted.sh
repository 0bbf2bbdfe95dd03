# shellcheck shell=sh disable=SC2154
# kubeadm neither flushes what it writes nor replaces a file in one step, so a power cut or a full
# disk can leave one empty or missing. The caller sets `copies`, the folder for a copy of each.

# boot_keep_copies PATH...: follows lib.sh.
boot_keep_copies() {
    for path; do [ ! -s "$path" ] || boot_copy "$path" "$copies$path"; done
}

# boot_flush_during PID PATH...: once a new etcd has started, its old manifest is no way back.
boot_flush_during() {
    process=/proc/$1
    shift
    while sleep 0.5 && [ -e "$process" ]; do
        # uutils' sync flushes nothing if one file is missing.
        find "$@" -exec sync -d {} + 2>/dev/null || true
    done
}

# Prints the files that have a copy, and are empty or missing.
boot_lost_files() {
    find "$copies" -type f ! -name .boot-new -printf '/%P\n' 2>/dev/null | while IFS= read -r path; do
        [ -s "$path" ] || printf '%s\n' "$path"
    done
}

# Follows lib.sh.
boot_restore_lost_files() {
    boot_lost_files | while IFS= read -r path; do boot_copy "$copies$path" "$path" || exit; done
}
