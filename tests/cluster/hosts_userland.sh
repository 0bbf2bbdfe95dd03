# shellcheck shell=sh
# Switches a host to sudo-rs and uutils, as on Ubuntu 26.04, and to bash as sh, as on RHEL.

chmod 4755 /usr/lib/cargo/bin/sudo
ln -sf /usr/lib/cargo/bin/sudo /usr/bin/sudo
ln -sf bash /usr/bin/sh
for program in /usr/lib/cargo/bin/coreutils/*; do
    name=${program##*/}
    # Ubuntu keeps GNU's cp, mv and rm. The others here belong to other packages.
    case $name in cp | mv | rm | hostname | kill | more | uptime) continue ;; esac
    [ ! -e "/usr/bin/$name" ] || cp -sf --remove-destination /usr/bin/coreutils "/usr/bin/$name"
done
