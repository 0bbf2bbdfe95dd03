# shellcheck shell=bash
# The apt repository: what boot or a test may install on a host, and what the lab's images need.

# shellcheck source=../lib/common.sh
. "$LAB_ROOT/lib/common.sh"
# shellcheck source=../lib/apt.sh
. "$LAB_ROOT/lib/apt.sh"

for_hosts=(
  iptables nftables conntrack socat ethtool keepalived curl ca-certificates apparmor needrestart
  firewalld ufw fish systemd-resolved dnf zypper rpm createrepo-c containerd tinyproxy
  python3-minimal python3 iputils-arping iputils-ping unattended-upgrades ipset zsh haproxy docker.io
)
for_images=(nginx dnsmasq-base docker-registry busybox catatonit jq netbase)
# With these, apt chooses among alternative dependencies as it will on a host.
on_hosts=(systemd systemd-sysv dbus openssh-server sudo iproute2 kmod procps)

need apt-ftparchive:apt-utils
apt_open trixie
apt-get install -qy --download-only "${on_hosts[@]}" "${for_hosts[@]}" "${for_images[@]}"
mkdir pool
for file in apt/archives/*.deb; do
  # An epoch is saved as %3a, which a URL would decode.
  name=${file##*/}
  mv "$file" "pool/${name//%3a/.}"
done
apt_close
apt-ftparchive --no-md5 --no-sha1 --no-sha512 packages pool >Packages
# A fixed date in the past is valid under any clock.
apt-ftparchive -o APT::FTPArchive::Release::Date='Sat, 09 Aug 2025 00:00:00 UTC' release . >index
mv index Release
