# shellcheck shell=sh
# Questions to a runtime that the host brings. They change nothing.

# The configuration of the running containerd, by its own program and flags.
boot_containerd_config() {
    pid=$(systemctl show -p MainPID --value containerd)
    # shellcheck disable=SC2016
    tail -z -n +2 "/proc/$pid/cmdline" | xargs -0 sh -c '"$0" "$@" config dump' "/proc/$pid/exe" | tr -d "\"'"
}

# boot_containerd_has_cri SOCKET. Without ctr, kubeadm is left to find out.
boot_containerd_has_cri() {
    command -v ctr >/dev/null || return 0
    ctr -a "$1" plugins ls | grep -Eq '^io\.containerd\.grpc\.v1 +cri .* ok *$'
}

boot_containerd_finds_plugins() {
    boot_containerd_config | sed -n 's/^ *bin_dirs\{0,1\} = //p' | tr -s '[], ' '\n' | grep / |
        xargs -r readlink -m | grep -qxF "$(readlink -m /opt/cni/bin)"
}

# boot_cgroup_driver UNIT SOCKET: prints systemd or cgroupfs, or nothing if the runtime does not say.
boot_cgroup_driver() {
    case $1 in
    containerd)
        boot_containerd_config | awk '
            $1 == "default_runtime_name" { wanted = ".runtimes." $3 ".options]" }
            $1 ~ /^\[/ { table = $1 }
            $1 == "SystemdCgroup" && $3 == "true" && index(table, wanted) { systemd = 1 }
            END { if (wanted) print systemd ? "systemd" : "cgroupfs" }'
        ;;
    crio)
        curl -fsS -m 10 --noproxy '*' --unix-socket "$2" http://localhost/info |
            sed -n 's/.*"cgroup_driver":"\([a-z]*\)".*/\1/p'
        ;;
    docker) docker info --format '{{.CgroupDriver}}' ;;
    esac
}
