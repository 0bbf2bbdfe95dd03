#!/bin/sh
# Runs on a lab host: makes a user and the configuration of an sshd for one test.
# Arguments: the user's public key, the user's password, and lines for sshd_config.
set -eu
exec 9>/run/boot-test.lock
flock 9
port=$(($(cat /run/boot-test.port 2>/dev/null || echo 2200) + 1))
echo $port >/run/boot-test.port
user=t$port dir=/srv/t$port

rsa=/etc/ssh/ssh_host_rsa_key
[ -f $rsa ] || ssh-keygen -q -N "" -t rsa -b 2048 -f $rsa

useradd --create-home --shell /bin/bash $user
echo "$user:$2" | chpasswd --crypt-method SHA512
mkdir -p $dir
echo "$1" >$dir/authorized_keys
echo "$user ALL=(ALL) NOPASSWD: ALL" >/etc/sudoers.d/$user

# Its own PAM service keeps one test's nologin file from the others.
cat >/etc/pam.d/$user <<END
auth required pam_unix.so nodelay
account required pam_nologin.so file=$dir/nologin
account required pam_unix.so
session required pam_unix.so
END

# sshd takes the first value that it reads. There is no SFTP subsystem.
cat >$dir/sshd_config <<END
$(echo "$3" | sed "s|DIR|$dir|")
Port $port
PidFile $dir/pid
AuthorizedKeysFile $dir/authorized_keys
PasswordAuthentication no
KbdInteractiveAuthentication no
UsePAM yes
PAMServiceName $user
LogLevel VERBOSE
END
echo $port
