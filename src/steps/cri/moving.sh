# shellcheck shell=sh
# Whether boot's configuration keeps what the host's own containerd has. These change nothing.

# The settings in force, without quotes, which differ between containerd's versions.
boot_containerd_settings() { containerd config dump 2>/dev/null | tr -d "\"'"; }

# boot_keeps_images ROOT SNAPSHOTTER. Only the CRI's tables count, since others name snapshotters too.
boot_keeps_images() {
    boot_containerd_settings | root=$1 snapshotter=$2 awk '
        /^ *\[/ { cri = /cri/ }
        /^root = / && $3 != ENVIRON["root"] { exit 1 }
        cri && $1 == "snapshotter" && NF > 2 && $3 != ENVIRON["snapshotter"] { exit 1 }'
}

# boot_keeps_handlers NAME...
boot_keeps_handlers() {
    for name in $(boot_containerd_settings | sed -n 's/.*\.containerd\.runtimes\.\([^].]*\)\].*/\1/p'); do
        case " $* " in *" $name "*) ;; *) return 1 ;; esac
    done
}

# boot_keeps_registries MIRRORED WITH-LOGIN: each is a list of registries, with spaces between.
boot_keeps_registries() {
    boot_containerd_settings | mirrors=" $1 " configs=" $2 " awk '
        /^ *\[/ { registry = /\.registry\]/ }
        match($1, /\.registry\.(mirrors|configs|auths)\./) {
            name = substr($1, RSTART + RLENGTH)
            sub(/(\.auth|\.tls)?\]$/, "", name)
            if (!index(ENVIRON[/\.registry\.mirrors\./ ? "mirrors" : "configs"], " " name " ")) exit 1
        }
        registry && $1 == "config_path" && NF > 2 && $3 !~ "/etc/containerd/certs.d" { exit 1 }'
}

# boot_keeps_setting KEY VALUE: wherever the CRI's tables set the key, or its plural, it is that value.
# A folder that does not exist is no loss.
boot_keeps_setting() {
    boot_containerd_settings | tr -d '[],' | key=$1 awk '
        $2 != "=" && NF { cri = /cri/ }
        cri && ($1 == ENVIRON["key"] || $1 == ENVIRON["key"] "s") { for (i = 3; i <= NF; i++) print $i }' |
        while IFS= read -r own; do
            case $own in "$2") ;; /*) [ ! -e "$own" ] || exit 1 ;; *) exit 1 ;; esac
        done
}
