#!/bin/bash
# Runs in Debian, and prints an archive of layers. Each holds its programs and their libraries,
# except those in the libc layer, which every image starts with.
set -euo pipefail

lib=/usr/lib/x86_64-linux-gnu
mkdir -p /layers/out
cd /layers

take() {
  local layer=$1 file
  shift
  for file in "$@" $(ldd "$@" 2>/dev/null | sed -n 's|.*=> \(/usr\)\?\(/lib/[^ ]*\).*|/usr\2|p' | sort -u); do
    [[ -e libc$file || -e $layer$file ]] || install -D "$file" "$layer$file"
  done
}

take libc $lib/{ld-linux-x86-64.so.2,libc.so.6,libm.so.6,libresolv.so.2,libpthread.so.0} /etc/protocols
mkdir -p libc/{lib64,usr/bin,usr/sbin}
mkdir -m 1777 libc/tmp
ln -s $lib/ld-linux-x86-64.so.2 libc/lib64/
ln -s usr/{bin,sbin,lib} libc/
echo 'root:x:0:0:root:/:/bin/sh' >libc/etc/passwd
echo 'root:x:0:' >libc/etc/group

take shell /usr/bin/busybox
for name in $(busybox --list | grep -vx busybox); do ln -s busybox "shell/usr/bin/$name"; done

take pause /usr/bin/catatonit

take iptables /usr/sbin/{xtables-nft-multi,conntrack,nft} $lib/xtables/*
for name in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi "iptables/usr/sbin/$name"; done

take network /usr/bin/{ip,curl,jq} /usr/sbin/bridge

for layer in libc shell pause iptables network; do tar -cf "out/$layer.tar" -C "$layer" .; done
tar -c -C out .
