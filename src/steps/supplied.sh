# shellcheck shell=sh disable=SC2154
# Images that the workstation supplies. The caller sets socket and snapshotter.

# A summary of the settings, then "NAME DIGEST" for each image that boot has pinned.
boot_pinned=/var/lib/boot/installed/images
boot_pin=io.cri-containerd.pinned

boot_ctr() { ctr -a "$socket" -n k8s.io "$@"; }

# Prints "image NAME DIGEST" for each image that is whole and unpacked, and "blob DIGEST" for
# each piece of any.
boot_held() {
    whole=$(boot_ctr images check --snapshotter "$snapshotter" --quiet)
    listed=$(boot_ctr images list)
    printf '%s\n--\n%s\n' "$whole" "$listed" |
        awk '$0 == "--" { listed = 1 } !listed { whole[$1] } listed && $1 in whole { print "image", $1, $3 }'
    boot_ctr content list --quiet | sed 's/^/blob /'
}

# boot_are_pinned SUMMARY LINE...: whether the last run had these settings and these digests,
# and its images are still there.
boot_are_pinned() {
    for line; do grep -qsxF -- "$line" $boot_pinned || return 1; done
    now=$(boot_ctr images list --quiet "labels.\"$boot_pin\"==pinned") || return 1
    ! sed '1d; s/ .*//' $boot_pinned | grep -qvxF -- "${now:-none}"
}

# boot_keep NAME: the kubelet never collects a pinned image.
boot_keep() { boot_ctr images label "$1" "$boot_pin=pinned" >/dev/null; }

# boot_import NAME PLATFORM, with an OCI archive on stdin. containerd checks every digest.
boot_import() {
    boot_ctr images import --local --platform "$2" --snapshotter "$snapshotter" - >/dev/null
    # It may have left before the archive's padding.
    cat >/dev/null
    boot_keep "$1"
}

# boot_pin_also LINE...: pins these images beside the earlier ones. Follows lib.sh.
boot_pin_also() {
    for line; do boot_keep "${line% *}"; done
    earlier=$(sed 1d $boot_pinned 2>/dev/null) || true
    { echo unfinished && printf '%s\n' "$earlier" "$@" | grep . | sort -u; } | boot_write $boot_pinned 600
}

# boot_pin_only SUMMARY LINE...: leaves the earlier ones to the kubelet. Follows lib.sh.
boot_pin_only() {
    summary=$1
    shift
    for line; do boot_keep "${line% *}"; done
    names=$(printf '%s\n' "$@" | sed 's/ .*//')
    sed '1d; s/ .*//' $boot_pinned 2>/dev/null | grep -vxF -- "${names:-none}" | while read -r old; do
        # Someone may have deleted it.
        boot_ctr images label "$old" "$boot_pin=" >/dev/null 2>&1 || true
    done
    printf '%s\n' "$summary" "$@" | boot_write $boot_pinned 600
}
