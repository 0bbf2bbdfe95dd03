# shellcheck shell=sh disable=SC2154
# Pulls images, all at once. Follows lib.sh, and the runtime's own `boot_pull NAME` and `boot_present`,
# which prints the name of each image that it has.

# boot_pull_images CONFIG PATTERN [OPTIONAL...]: those of kubeadm's images that match, and any others,
# whose failure is no error.
boot_pull_images() {
    images=$(kubeadm config images list --config "$1")
    present=$(boot_present)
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
    # Neither runtime tries again. One at a time suits a slow host, and a registry that a whole fleet is asking.
    for image in ${again-}; do
        boot_pull "$image" || { sleep 4; boot_pull "$image"; } || boot_fail "cannot pull $image"
    done
}
