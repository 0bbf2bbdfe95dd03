# shellcheck shell=bash
# A minimal Debian 13 image, from which the hosts and the mirror derive.

# shellcheck source=../lib/common.sh
. "$LAB_ROOT/lib/common.sh"
# shellcheck source=../lib/apt.sh
. "$LAB_ROOT/lib/apt.sh"

need mmdebstrap:mmdebstrap
apt_transport >transport.conf
# shellcheck disable=SC2016 # mmdebstrap sets $1
mmdebstrap --variant=minbase --aptopt="$PWD/transport.conf" \
  --include=systemd,systemd-sysv,dbus,openssh-server,sudo,curl,ca-certificates,iproute2,kmod,procps \
  --dpkgopt=force-unsafe-io \
  --dpkgopt='path-exclude=/usr/share/man/*' \
  --dpkgopt='path-exclude=/usr/share/doc/*' \
  --dpkgopt='path-exclude=/usr/share/locale/*' \
  --customize-hook='rm -f "$1"/etc/apt/apt.conf.d/99mmdebstrap "$1"/etc/ssh/ssh_host_*' \
  --customize-hook='echo "deb [trusted=yes] http://apt.lab.test/ ./" >"$1/etc/apt/sources.list"' \
  --skip=cleanup/apt/lists --customize-hook='rm -rf "$1"/var/lib/apt/lists/*' \
  trixie root.tar "$(debian_source trixie)"
docker import root.tar "$IMAGE_TAG" >image
rm root.tar transport.conf
