# shellcheck shell=sh
# boot_fetch_texts URL...: fetches small files all at once, and writes nothing on the host. Each line
# of output starts with the number of its URL, from 0.

# Before packages.install, a minimal host may have only wget.
boot_get() {
    if command -v curl >/dev/null; then
        curl -fsSL --retry 1 -m 15 --max-filesize 1000000 -- "$1"
    else
        wget -nv --tries=2 --timeout=15 -O - -- "$1"
    fi
}

boot_fetch_texts() {
    number=0
    for url; do
        (
            text=$(boot_get "$url") || { echo "$url" >&2 && exit 1; }
            printf '%s\n' "$text" | sed "s/^/$number /"
        ) &
        jobs="${jobs-} $!" number=$((number + 1))
    done
    for job in $jobs; do wait "$job" || failed=1; done
    # This runs before preflight, which would name these.
    if [ -n "${failed-}" ]; then
        [ -e /etc/resolv.conf ] || echo "the host's /etc/resolv.conf is missing, or a link to nothing" >&2
        [ -n "$(ip -4 route show default; ip -6 route show default)" ] || echo "the host has no default route" >&2
    fi
    return "${failed-0}"
}
