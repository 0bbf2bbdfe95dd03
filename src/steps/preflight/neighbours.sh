# shellcheck shell=sh
# Checks that succeed when the host does not have the problem.

# resolves_to NAME ADDRESS...: loopback counts, since Debian puts the host's name there.
resolves_to() {
    answers=$(timeout 2 getent ahosts "$1")
    shift
    for word in $answers; do
        case $word in 127.* | ::1) return 0 ;; esac
        case " $* " in *" $word "*) return 0 ;; esac
    done
    return 1
}

# is_unused ADDRESS: any packet for it makes the kernel ask the link who has it, and a machine
# answers that even when its firewall drops everything else.
is_unused() {
    # The cache may remember an earlier holder.
    ip neigh flush to "$1"
    # shellcheck disable=SC2016
    bash -c 'echo >"/dev/udp/$0/9"' "$1" || ping -c 1 -W 1 "$1"
    for _ in 1 2 3 4 5; do
        sleep 0.1
        case $(ip neigh show to "$1") in *lladdr*) return 1 ;; esac
    done
}
