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

boot_keeps_registries() {
    boot_containerd_settings | awk '
        /^ *\[/ { registry = /\.registry\]/ }
        /\.registry\.(mirrors|configs|auths)\./ { exit 1 }
        registry && $1 == "config_path" && NF > 2 && $3 !~ "/etc/containerd/certs.d" { exit 1 }'
}
