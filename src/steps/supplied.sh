# shellcheck shell=sh
# Images that the workstation supplies. The runtime's own functions come first:
#   boot_held: prints "image NAME DIGEST" for each whole image, and "blob DIGEST" for pieces that an upload may omit
#   boot_import NAME PLATFORM DIGEST: loads the OCI archive on stdin
#   boot_pinned_images, boot_pin_images NAME..., boot_unpin_images NAME...: those that the kubelet never collects

# A summary of the settings, then "NAME DIGEST" for each image that boot has pinned.
boot_pinned=/var/lib/boot/installed/images

boot_names() { printf '%s\n' "$@" | sed 's/ .*//'; }

# boot_are_pinned SUMMARY LINE...: whether the last run had these settings and these digests,
# and its images are still there.
boot_are_pinned() {
    for line; do grep -qsxF -- "$line" $boot_pinned || return 1; done
    now=$(boot_pinned_images) || return 1
    ! sed '1d; s/ .*//' $boot_pinned | grep -qvxF -- "${now:-none}"
}

# boot_pin_also LINE...: pins these images beside the earlier ones. Follows lib.sh.
boot_pin_also() {
    # shellcheck disable=SC2046 # An image's name has no space.
    boot_pin_images $(boot_names "$@")
    earlier=$(sed 1d $boot_pinned 2>/dev/null) || true
    { echo unfinished && printf '%s\n' "$earlier" "$@" | grep . | sort -u; } | boot_write $boot_pinned 600
}

# boot_pin_only SUMMARY LINE...: leaves the earlier ones to the kubelet. Follows lib.sh.
boot_pin_only() {
    summary=$1
    shift
    names=$(boot_names "$@")
    # shellcheck disable=SC2086
    boot_pin_images $names
    # shellcheck disable=SC2046
    boot_unpin_images $(sed '1d; s/ .*//' $boot_pinned 2>/dev/null | grep -vxF -- "${names:-none}")
    printf '%s\n' "$summary" "$@" | boot_write $boot_pinned 600
}
