# shellcheck shell=bash
# sudo-rs and uutils, which Ubuntu 26.04 has in place of sudo and GNU's coreutils, as files.tar.

# shellcheck source=../lib/common.sh
. "$LAB_ROOT/lib/common.sh"
# shellcheck source=../lib/apt.sh
. "$LAB_ROOT/lib/apt.sh"

apt_open trixie
apt-get download sudo-rs rust-coreutils libonig5
apt_close
for file in *.deb; do dpkg-deb --extract "$file" files; done
tar -cf files.tar --owner=0 --group=0 --exclude=./usr/share -C files ./usr
rm -r files ./*.deb
