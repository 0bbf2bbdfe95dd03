# shellcheck shell=sh disable=SC2154
# boot_job SECONDS runs the script on stdin as a transient unit, and follows its output.
# The unit outlives a dropped link, and holds a lock by which the next run finds it.

boot_job() {
    job=$(mktemp -d "$boot_run/job.XXXXXX")
    cat >"$job/script"
    : >"$job/output"
    unit=boot-job-${job##*.}
    # The script may hold a secret, so it goes as soon as the shell has it open.
    cat >"$job/main" <<MAIN
export PATH='$PATH' LC_ALL=C HOME=/root
exec 8<$job/script >$job/output 2>&1
rm $job/script
flock -o $boot_run/job.lock timeout -k 10 $1 sh /dev/fd/8
echo \$? >$job/status
MAIN
    # A unit ignores SIGPIPE by default, so each `printf | grep -q` would log an error.
    systemd-run --quiet --collect --unit "$unit" -p KillMode=process -p IgnoreSIGPIPE=no /bin/sh "$job/main"
    pid=$(systemctl show -p MainPID --value "$unit")
    if [ "${pid:-0}" -gt 0 ]; then
        # Only the job's own status counts: uutils' tail fails on a host with no inotify instance left.
        tail -n +1 -f -s 0.05 --pid "$pid" "$job/output" ||
            while [ -d "/proc/$pid" ]; do sleep 0.1; done
    else
        cat "$job/output"
    fi
    status=$(cat "$job/status" 2>/dev/null) || boot_fail "the unit $unit was killed"
    rm -rf "$job"
    [ "$status" -ne 124 ] || boot_fail "it did not finish within $1 seconds"
    return "$status"
}
