#!/bin/bash
# Turns the base image into a bare host.
set -euo pipefail

install -m 755 /mnt/files/power-on /usr/sbin/lab-power-on
install -m 644 /mnt/ca/ca.crt /usr/share/ca-certificates/lab.crt
echo lab.crt >>/etc/ca-certificates.conf
update-ca-certificates

useradd --create-home --shell /bin/bash --password '*' ops
echo 'ops ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ops
chmod 440 /etc/sudoers.d/ops
# As on RHEL, sudo does not search /usr/local.
sed -i 's|secure_path=.*|secure_path="/usr/sbin:/usr/bin:/sbin:/bin"|' /etc/sudoers

# Tests count connections and sessions in the journal, so it must drop none.
printf '%s\n' 'LogLevel VERBOSE' 'HostKey /etc/ssh/ssh_host_ed25519_key' 'HostKey /etc/ssh/ssh_host_ecdsa_key' \
  >/etc/ssh/sshd_config.d/50-lab.conf
mkdir -p /etc/systemd/journald.conf.d
printf '%s\n' '[Journal]' ReadKMsg=no Audit= RateLimitBurst=0 >/etc/systemd/journald.conf.d/lab.conf

# As in the images: the kubelet and containerd must spare the cores that all hosts share.
# Every process inherits the timer slack, without which Go's runtime wakes thousands of times a second.
mkdir -p /etc/systemd/system.conf.d
printf '%s\n' '[Manager]' 'DefaultEnvironment=GOMAXPROCS=1 GOGC=300' TimerSlackNSec=3ms >/etc/systemd/system.conf.d/lab.conf

: >/etc/machine-id
rm -f /var/lib/dbus/machine-id

# Docker starts a host again unless it ends with status 0, so one that powers off must exit instead.
for unit in systemd-{poweroff,halt}.service; do
  mkdir -p "/etc/systemd/system/$unit.d"
  printf '%s\n' '[Unit]' SuccessAction=exit-force SuccessActionExitStatus=0 >"/etc/systemd/system/$unit.d/lab.conf"
done

# runc freezes a starting container for a moment. Under cgroup v1 nothing can kill it meanwhile, so a
# reboot or a power cut at that moment would leave a host that never stops. runc does without a freezer.
cat >/etc/systemd/system/lab-no-freezer.service <<'UNIT'
[Unit]
DefaultDependencies=no
Before=sysinit.target
ConditionPathIsMountPoint=/sys/fs/cgroup/freezer

[Service]
Type=oneshot
ExecStart=umount /sys/fs/cgroup/freezer

[Install]
WantedBy=sysinit.target
UNIT
systemctl enable lab-no-freezer.service

# These would act on the machine's kernel, or wake up in the middle of a test.
systemctl mask systemd-{udevd,modules-load,binfmt,pstore}.service systemd-journald-audit.socket \
  {console-getty,getty-static}.service getty.target proc-sys-fs-binfmt_misc.{mount,automount} \
  sys-kernel-{config,debug,tracing}.mount dev-hugepages.mount sshd-keygen.service \
  {apt-daily,apt-daily-upgrade,dpkg-db-backup,fstrim}.timer
