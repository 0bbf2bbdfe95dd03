# shellcheck shell=sh disable=SC2154
# CRI-O's images, for images.sh and supplied.sh. The caller sets socket, and store as skopeo names it.

# "NAME DIGEST" for each image that boot has loaded.
boot_loaded=/var/lib/boot/crio-images
boot_pin_file=/etc/crio/crio.conf.d/20-boot-pinned.conf

boot_crictl() { crictl --config /dev/null -r "unix://$socket" -i "unix://$socket" "$@"; }

boot_present() { boot_crictl images -v | sed -n 's/^Repo\(Tags\|Digests\): //p'; }

boot_pull() { boot_crictl pull "$1" >/dev/null; }

boot_held() {
    [ -e $boot_loaded ] || return 0
    boot_present | awk 'FILENAME == "-" { present[$1]; next } $1 in present { print "image", $0 }' - $boot_loaded
}

# skopeo checks every digest. It must seek in the archive, so that is unpacked first.
boot_import() (
    mkdir -p /var/lib/boot/cache
    layout=$(mktemp -d /var/lib/boot/cache/image.XXXXXX)
    trap 'rm -rf --one-file-system "$layout"' EXIT
    tar -xi -C "$layout"
    skopeo --insecure-policy copy --quiet "oci:$layout" "containers-storage:[$store]$1"
    printf '%s sha256:%s\n' "$1" "$3" >>$boot_loaded
)

boot_listed_pins() { [ ! -e $boot_pin_file ] || sed -n 's/^  "\(.*\)",$/\1/p' $boot_pin_file; }

boot_pinned_images() {
    boot_crictl images -v | awk '$1 == "ID:" { names = "" } $1 ~ /^Repo/ { names = names $2 "\n" } $0 == "Pinned: true" { printf "%s", names }'
}

# Pins the names on stdin, and no others. Follows lib.sh.
boot_write_pins() {
    names=$(grep . | sort -u)
    boot_claim $boot_pin_file
    {
        printf '# Written by boot.\n[crio.image]\npinned_images = [\n'
        printf '%s\n' "$names" | sed '/./!d; s/.*/  "&",/'
        echo ']'
    } | boot_write $boot_pin_file 644
    systemctl reload crio
}

boot_pin_images() { { boot_listed_pins && printf '%s\n' "$@"; } | boot_write_pins; }

boot_unpin_images() { boot_listed_pins | grep -vxF -- "$(printf '%s\n' none "$@")" | boot_write_pins; }
