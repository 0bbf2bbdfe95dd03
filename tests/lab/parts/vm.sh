# shellcheck shell=bash
# A host with a kernel of its own: its disk, kernel and initrd, and the image that emulates it.
# uses: base host

# shellcheck source=../lib/common.sh
. "$LAB_ROOT/lib/common.sh"
# shellcheck source=../lib/apt.sh
. "$LAB_ROOT/lib/apt.sh"
# shellcheck source=../lib/image.sh
. "$LAB_ROOT/lib/image.sh"

guest='linux-image-cloud-amd64 initramfs-tools zstd udev e2fsprogs firewalld apparmor'
emulator='qemu-system-x86 qemu-utils socat'

# A repository of its own, so that a lab without a VM never fetches these.
export PART_DEBS=$PWD/debs
need apt-ftparchive:apt-utils
apt_open trixie
# shellcheck disable=SC2086 # lists of packages
apt-get install -qy --download-only systemd systemd-sysv dbus $guest $emulator
mkdir debs
for file in apt/archives/*.deb; do
  name=${file##*/}
  mv "$file" "debs/${name//%3a/.}"
done
apt_close
(cd debs && apt-ftparchive --no-md5 --no-sha1 --no-sha512 packages . >Packages)

in_image "$PART_HOST" "add $guest; bash /mnt/files/make-disk.sh" --rm -v "$PWD:/mnt/out" -v /mnt/root &
derive "$PART_BASE" "add $emulator; install -m 755 /mnt/files/lab-{power-on,exec} /usr/sbin/"
wait $!
rm -r debs
