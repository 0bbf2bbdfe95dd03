# shellcheck shell=bash
# containerd 2, runc, the CNI plugins and etcd, unpacked from Debian testing, and their versions.

# shellcheck source=../lib/common.sh
. "$LAB_ROOT/lib/common.sh"
# shellcheck source=../lib/apt.sh
. "$LAB_ROOT/lib/apt.sh"

packages=(containerd runc containernetworking-plugins etcd-server etcd-client)

apt_open forky
apt-get download "${packages[@]}"
apt_close
mkdir version
for package in "${packages[@]}"; do
  dpkg-deb --extract "$package"_*.deb .
  dpkg-deb --field "$package"_*.deb Version | sed -E 's/^[0-9]+://; s/[^0-9.].*//' >"version/$package"
done
rm ./*.deb
