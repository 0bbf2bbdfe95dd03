# shellcheck shell=sh
# The start of the probe: what a member runs with. Its sections are like those of facts.sh.

if [ -s /var/lib/boot/sealed.sums ]; then
    printf '\n== sealed\n'
    set --
    while IFS= read -r line; do
        printf '%s\n' "$line"
        set -- "$@" "${line#*  }"
    done </var/lib/boot/sealed.sums
    printf '\n== sealed-now\n'
    sha256sum -z -- "$@" 2>/dev/null | tr '\0' '\n'
fi
