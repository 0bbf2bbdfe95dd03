# shellcheck shell=sh disable=SC2154
# Downloads into the host's cache and installs from it. Follows lib.sh.

boot_cache=$boot_state/cache

boot_get() {
    curl -fsSL --retry 2 --connect-timeout 10 --speed-limit 1024 --speed-time 30 \
        -D "$2.headers" -o "$2" -- "$1"
}

# Reports the size of a growing file once a second.
boot_progress() {
    while sleep 1 && [ -e "$2" ]; do
        total=$(awk 'tolower($1) == "content-length:" { n = $2 + 0 } END { print n + 0 }' \
            "$2.headers" 2>/dev/null) || total=0
        printf '@progress %s %s %s\n' "$1" "$(stat -c %s "$2" 2>/dev/null)" "$total" >&3
    done
}

# boot_fetch NAME URL SHA256. A file gets its digest as its name only once it has been checked.
# The lock lets a step wait for the same download that the run began ahead of it.
boot_fetch() (
    mkdir -p "$boot_cache"
    exec 9>"$boot_run/fetch-$1"
    flock 9
    # The note is in memory, so a file that a power cut may have damaged is fetched again.
    [ ! -e "$boot_cache/$3" ] || [ ! -e "$boot_run/checked-$3" ] || exit 0
    part=$boot_cache/$1.part
    : >"$part"
    boot_progress "$1" "$part" 3>&1 >/dev/null 2>&1 9>&- &
    trap 'kill $! 2>/dev/null; rm -f "$part" "$part.headers"' EXIT
    boot_get "$2" "$part" || boot_fail "cannot download $1" \
        "check that this host can reach the address above and has free disk space, or set [proxy] or [downloads.mirrors]"
    boot_accept "$1" "$3"
)

# boot_accept NAME SHA256: checks NAME.part, which was downloaded or uploaded.
boot_accept() {
    got=$(sha256sum <"$boot_cache/$1.part")
    [ "${got%% *}" = "$2" ] || boot_fail "$1 has the SHA-256 ${got%% *}, but boot.lock has $2" \
        "nothing was installed; run the same command again, and if the digest stays wrong, distrust the download's source"
    mv -f "$boot_cache/$1.part" "$boot_cache/$2"
    : >"$boot_run/checked-$2"
}

# boot_record NAME LABEL, with `sha256sum` lines on stdin. Size, times and inode let a later
# look trust the files without hashing them again, so the caller must have flushed them.
boot_record() {
    record=$boot_state/installed/$1
    boot_write "$record.sums" 600
    [ ! -e /sys/fs/selinux/enforce ] || cut -c67- "$record.sums" | boot_label
    cut -c67- "$record.sums" | xargs -d '\n' stat -c '%s %Y %Z %i %a' | boot_write "$record.stat" 600
    printf '%s\n' "$2" | boot_write "$record" 600
}

# boot_install NAME VERSION SHA256 PATH
boot_install() {
    staged=${4%/*}/.boot-new
    mkdir -p "${4%/*}"
    boot_claim "$4"
    # -Z, or the file would keep the cache's SELinux label.
    { mv -fZT "$boot_cache/$3" "$staged" && chmod 755 "$staged" && sync -d "$staged"; } || { rm -f "$staged" && return 1; }
    mv -fT "$staged" "$4"
    printf '%s  %s\n' "$3" "$4" | boot_record "$1" "$2 $3"
}

# boot_unpack NAME VERSION SHA256 FOLDER: puts the archive's programs, wherever in it they are,
# into FOLDER.
boot_unpack() (
    staged=$4/.boot-new.d
    trap 'rm -rf --one-file-system "$staged"' EXIT
    rm -rf --one-file-system "$staged"
    mkdir -p "$staged"
    tar -xzf "$boot_cache/$3" -C "$staged" --no-same-owner || { rm -f "$boot_cache/$3" && exit 1; }
    find "$staged" -type f -perm -100 >"$boot_run/unpacked"
    [ -s "$boot_run/unpacked" ] || boot_fail "the archive of $1 holds no programs"
    while read -r program; do
        boot_claim "$4/${program##*/}"
        printf '%s\n' "$4/${program##*/}"
    done <"$boot_run/unpacked" >"$boot_run/placed"
    xargs -d '\n' chmod 755 <"$boot_run/unpacked"
    xargs -d '\n' sync -d <"$boot_run/unpacked"
    xargs -d '\n' mv -f -t "$4" <"$boot_run/unpacked"
    xargs -d '\n' sha256sum <"$boot_run/placed" | boot_record "$1" "$2 $3"
    rm -f "$boot_cache/$3"
)
