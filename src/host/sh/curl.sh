# shellcheck shell=sh
# AppArmor 5 has a profile that lets curl open files only in the home folder and /tmp, which keeps
# it from boot's cache and Kubernetes' certificates. Where that profile is enforced, boot's own calls
# run outside it. It stays in force for every other user of curl.

if [ -e /etc/apparmor.d/curl ] && grep -qsxF 'curl (enforce)' /sys/kernel/security/apparmor/profiles &&
    command -v curl >/dev/null && command -v aa-exec >/dev/null; then
    curl() { aa-exec -p unconfined -- curl "$@"; }
fi

