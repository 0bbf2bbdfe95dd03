# shellcheck shell=sh
# Tries connections from this host. It changes nothing. Follows the network step's verify.sh.

# boot_try HOST PORT: prints both if two tries to connect fail.
boot_try() {
    for _ in 1 2; do
        # shellcheck disable=SC2016
        timeout 2 bash -c ': <"/dev/tcp/$0/$1"' "$1" "$2" 2>/dev/null && return
    done
    echo "$1 $2"
}

# boot_try_all HOST PORT...: up to 64 at a time.
boot_try_all() {
    running=0
    while [ $# -gt 0 ]; do
        boot_try "$1" "$2" &
        shift 2
        running=$(((running + 1) % 64))
        [ $running -ne 0 ] || wait
    done
    wait
}

# boot_try_dns SERVICE NAME: prints "dns" and the response code, unless the name resolves.
boot_try_dns() {
    for _ in 1 2 3; do
        code=$(boot_ask $$ 2 "$1" "$2")
        [ "$code" != 0 ] || return 0
    done
    echo "dns ${code:-none}"
}
