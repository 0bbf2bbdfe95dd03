# shellcheck shell=sh disable=SC2154
# kubeadm does not replace a file in one step, so a power cut or a full disk can leave one empty or
# missing. The caller sets `copies`, the folder for a copy of each.

# boot_keep_copies PATH...: follows lib.sh.
boot_keep_copies() {
    for path; do [ ! -s "$path" ] || boot_copy "$path" "$copies$path"; done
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
