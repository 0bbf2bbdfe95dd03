# shellcheck shell=sh disable=SC2154
# Pulls images with ctr, all at once. Follows lib.sh. The caller sets:
#   socket, hosts, snapshotter: containerd's socket, its folder of registries, and its snapshotter
#   by_client: set if ctr must pull by itself, and not ask the daemon to

boot_images() { ctr -a "$socket" -n k8s.io images "$@"; }

boot_pull() {
    boot_images pull ${by_client:+--local} --skip-metadata --hosts-dir "$hosts" --snapshotter "$snapshotter" "$1" >/dev/null
}

# boot_pull_images CONFIG PATTERN [OPTIONAL...]: those of kubeadm's images that match, and any others,
# whose failure is no error.
boot_pull_images() {
    images=$(kubeadm config images list --config "$1")
    present=$(boot_images check --quiet)
    for image in $(echo "$images" | grep -E "$2" | grep -vxF "${present:-none}"); do
        echo "pulling $image"
        boot_pull "$image" &
        jobs="${jobs-} $!=$image"
    done
    shift 2
    for image; do
        { boot_pull "$image" || echo "leaving $image to the kubelet"; } &
    done
    for job in ${jobs-}; do wait "${job%%=*}" || again="${again-} ${job#*=}"; done
    wait
    # ctr does not try again. One at a time suits a slow host, and a registry that a whole fleet is asking.
    for image in ${again-}; do
        boot_pull "$image" || { sleep 4; boot_pull "$image"; } || boot_fail "cannot pull $image"
    done
}
