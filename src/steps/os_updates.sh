# shellcheck shell=sh
# boot_await_update UNIT SECONDS: waits for an update that is under way. Follows lib.sh.
# One that waits for boot's lock is in the state start-pre, and does not count.
boot_await_update() {
    deadline=$(($(date +%s) + $2))
    while [ "$(systemctl show -p SubState --value "$1")" = start ]; do
        echo "@activity waiting for $1 to finish"
        [ "$(date +%s)" -lt $deadline ] ||
            boot_fail "$1 is still running after $2 seconds" "let it finish, then run the same command again"
        sleep 2
    done
}
