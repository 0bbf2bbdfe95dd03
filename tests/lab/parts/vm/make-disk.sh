#!/bin/bash
# Turns a bare host that has been given a kernel into a disk in /mnt/out.
set -euo pipefail

install -m 755 /mnt/files/first-boot /usr/sbin/lab-first-boot
cat >/etc/systemd/system/lab-first-boot.service <<'UNIT'
[Unit]
ConditionPathExists=!/etc/ssh/ssh_host_ed25519_key
Before=ssh.service
[Service]
Type=oneshot
ExecStart=/usr/sbin/lab-first-boot
[Install]
WantedBy=multi-user.target
UNIT
printf '%s\n' '[Match]' Name=eth0 '[Network]' Address=10.0.2.15/24 Gateway=10.0.2.2 LinkLocalAddressing=no \
  >/etc/systemd/network/eth0.network
echo '/dev/vda / ext4 defaults 0 0' >/etc/fstab
systemctl unmask systemd-{udevd,modules-load}.service
systemctl enable lab-first-boot systemd-networkd firewalld

cp -ax / /mnt/root/
# With this file, systemd would take the VM for a container.
rm -f /mnt/root/.dockerenv /mnt/root/etc/hostname
install -m 644 /boot/vmlinuz-* /mnt/out/kernel
install -m 644 /boot/initrd.img-* /mnt/out/initrd
mke2fs -q -t ext4 -d /mnt/root /mnt/out/disk 30G
