# shellcheck shell=sh
# boot_kubelet_is_starting SECONDS prints yes if the kubelet has yet to start, or started less than
# SECONDS ago, so that its static pods may not be up. It changes nothing.

boot_kubelet_is_starting() {
    if [ -n "$(systemctl show -p Job --value kubelet)" ]; then
        echo yes
    elif systemctl is-active --quiet kubelet; then
        # The folder of a process is no older than the process, so this errs towards waiting.
        since=$(stat -c %Y "/proc/$(systemctl show -p MainPID --value kubelet)") || since=0
        [ $(($(date +%s) - since)) -ge "$1" ] || [ "$(systemctl show -p NRestarts --value kubelet)" -gt 3 ] || echo yes
    fi
}
