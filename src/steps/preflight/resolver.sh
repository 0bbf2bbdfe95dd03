# shellcheck shell=sh
# names_outside_server FILE: whether a resolver file names a server that is not on loopback.
names_outside_server() {
    awk '$1 == "nameserver" && $2 !~ /^(127\.|::1?$|0\.0\.0\.0$)/ { found = 1 } END { exit !found }' <"$1"
}
