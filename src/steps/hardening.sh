# shellcheck shell=sh
# The owners and modes that the CIS benchmark asks for.

# boot_are_private FILE...: the first must exist. An adopted host may lack the others.
boot_are_private() {
    [ -e "$1" ] && [ -z "$(find "$@" -maxdepth 0 -perm /077 2>/dev/null)" ]
}

boot_make_private() {
    for file; do [ ! -e "$file" ] || chmod 600 "$file"; done
}

boot_is_etcds() { [ "$(stat -L -c %U:%G:%a "$1")" = etcd:etcd:700 ]; }

# etcd itself runs as root, so the user needs no login and no home.
boot_give_to_etcd() {
    getent group etcd >/dev/null || groupadd --system etcd
    getent passwd etcd >/dev/null || useradd --system --gid etcd --no-create-home --home-dir /nonexistent --shell /bin/false etcd
    chown etcd:etcd "$1"
    chmod 700 "$1"
}
