# shellcheck shell=sh disable=SC2154
# boot_upgrade ARGUMENT...: follows kubeadm.sh. Before it changes anything, kubeadm gives a trial Job
# 15 seconds. Controllers and kubelets can take over a minute to return after an outage of the API.

boot_upgrade() {
    for _ in 1 2 3 4 5; do
        boot_logged "$@" | grep --line-buffered -v '^@cause .*ERROR CreateJob' || true
        [ ! -e "$boot_run/kubeadm.ok" ] || return 0
        grep -qF '[ERROR CreateJob]' "$boot_state/kubeadm.log" || return 1
        echo "@activity waiting until the cluster can run a Job"
        sleep 5
    done
    boot_logged "$@"
}
