# shellcheck shell=bash
# The image of a host with Python, which Ansible needs.
# uses: host debs

# shellcheck source=../lib/image.sh
. "$LAB_ROOT/lib/image.sh"

derive "$PART_HOST" 'add python3'
