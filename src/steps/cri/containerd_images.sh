# shellcheck shell=sh disable=SC2154
# containerd's images, for images.sh and supplied.sh. The caller sets socket and snapshotter, and to pull:
#   hosts: the folder of registries
#   by_client: set if ctr must pull by itself, and not ask the daemon to

boot_pin=io.cri-containerd.pinned

boot_ctr() { ctr -a "$socket" -n k8s.io "$@"; }

boot_present() { boot_ctr images check --quiet; }

boot_pull() {
    boot_ctr images pull ${by_client:+--local} --skip-metadata --hosts-dir "$hosts" --snapshotter "$snapshotter" "$1" >/dev/null
}

boot_held() {
    whole=$(boot_ctr images check --snapshotter "$snapshotter" --quiet)
    listed=$(boot_ctr images list)
    printf '%s\n--\n%s\n' "$whole" "$listed" |
        awk '$0 == "--" { listed = 1 } !listed { whole[$1] } listed && $1 in whole { print "image", $1, $3 }'
    boot_ctr content list --quiet | sed 's/^/blob /'
}

# containerd checks every digest.
boot_import() {
    boot_ctr images import --local --platform "$2" --snapshotter "$snapshotter" - >/dev/null
    # It may have left before the archive's padding.
    cat >/dev/null
    boot_pin_images "$1"
}

boot_pinned_images() { boot_ctr images list --quiet "labels.\"$boot_pin\"==pinned"; }

boot_pin_images() {
    for name; do boot_ctr images label "$name" "$boot_pin=pinned" >/dev/null; done
}

# Someone may have deleted the image.
boot_unpin_images() {
    for name; do boot_ctr images label "$name" "$boot_pin=" >/dev/null 2>&1 || true; done
}
