# shellcheck shell=bash
# The image of a bare host.
# uses: base ca

# shellcheck source=../lib/image.sh
. "$LAB_ROOT/lib/image.sh"

derive "$PART_BASE" 'bash /mnt/files/setup.sh'
