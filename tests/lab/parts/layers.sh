# shellcheck shell=bash
# Image layers cut out of Debian, as NAME.tar.
# uses: base debs

# shellcheck source=../lib/image.sh
. "$LAB_ROOT/lib/image.sh"

in_image "$PART_BASE" '
  add busybox catatonit conntrack iptables jq netbase nftables
  bash /mnt/files/cut.sh
' --rm | tar -x --no-same-owner
