# shellcheck shell=sh disable=SC2154
# Restarts the kubelet and the static pods, and waits until they are healthy. It finds pods by their
# processes, which works with any runtime and with the API down. Follows lib.sh.

boot_manifests=/etc/kubernetes/manifests

# boot_pids NAME. A pod of the user's may run the same program, but not on the host's network.
boot_pids() {
    grep -lsx "$(printf %.15s "$1")" /proc/[0-9]*/comm | while read -r comm; do
        process=${comm%/comm}
        if [ "$(readlink "$process/ns/net")" = "$(readlink /proc/1/ns/net)" ] &&
            grep -qsaE '/etc/kubernetes/|/var/lib/kube-proxy/' "$process/cmdline"; then
            echo "${process#/proc/}"
        fi
    done
}

# boot_probe NAME: the URL at which the kubelet checks a static pod's container of the same name.
# A patch may add containers and ports, and a container's name may follow its probes.
boot_probe() {
    awk -v pod="$1" '
        /^ *(#|$)/ { next }
        {
            match($0, /^ */); margin = RLENGTH
            match($0, /^ *(- +)?/); depth = RLENGTH
            item = depth > margin
            key = item ? $2 : $1
            value = item ? $3 : $2
            gsub(/[\047"]/, "", value)
        }
        inside && (margin < list || margin == list && !item) { inside = 0 }
        !n && key == "containers:" { inside = 1; list = margin; next }
        !inside { next }
        item && (!n || margin == dash) { n++; dash = margin; fields = depth }
        depth == fields { section = key; if (key == "name:" && value == pod) own = n; next }
        section == "ports:" && item { ports++; owner[ports] = n }
        section == "ports:" { entry[ports, key] = value }
        section ~ /Probe:$/ { probe[n, section, key] = value }
        END {
            split("readinessProbe: livenessProbe: startupProbe:", kinds, " ")
            for (k = 1; k <= 3 && !path; k++) path = probe[own, kind = kinds[k], "path:"]
            port = probe[own, kind, "port:"]
            for (p = 1; p <= ports; p++)
                if (owner[p] == own && entry[p, "name:"] == port) port = entry[p, "containerPort:"]
            if (!path || port !~ /^[0-9]+$/) {
                print "@cause " FILENAME " has no HTTP probe for the container " pod | "cat >&2"
                exit 1
            }
            host = probe[own, kind, "host:"]
            if (!host) host = "127.0.0.1"
            scheme = probe[own, kind, "scheme:"] == "HTTPS" ? "https" : "http"
            print scheme "://" (host ~ /:/ ? "[" host "]" : host) ":" port path
        }' "$boot_manifests/$1.yaml"
}

boot_alive() {
    for pid; do [ ! -e "/proc/$pid" ] || return 0; done
    return 1
}

# boot_retire NAME PATIENCE PID...: returns once the processes are gone. The kubelet gets PATIENCE
# seconds to stop them, so that it cannot start them again from a manifest that it has yet to reread.
boot_retire() {
    url=$(boot_probe "$1")
    term_at=$(($(date +%s) + $2))
    kill_at=$((term_at + 30))
    closed=
    shift 2
    while boot_alive "$@"; do
        now=$(date +%s)
        if [ -n "$term_at" ] && [ "$now" -ge "$term_at" ]; then
            kill "$@" 2>/dev/null || true
            term_at='' boot_killed=yes
        fi
        # An API server that has stopped listening would wait a minute for watches that never end.
        if [ -z "$closed" ] && [ "$url" != "${url#https}" ] && [ "$(boot_status "$url")" = 000 ]; then
            closed=yes
            kill_at=$((now + 5))
        fi
        [ "$now" -lt "$kill_at" ] || kill -KILL "$@" 2>/dev/null || true
        [ "$now" -lt $((kill_at + 60)) ] || boot_fail "the old process $* did not end, even a minute after SIGKILL"
        sleep 0.3
    done
}

# Has the kubelet start the static pods that are down, at once. It takes each exit for a crash, and
# waits twice as long each time, up to five minutes. It forgets that when it restarts, which stops no container.
boot_wake_kubelet() {
    # A new kubelet calls its API server first, so one that waits for etcd would hold etcd up for two minutes.
    if [ -e $boot_manifests/etcd.yaml ] && [ -z "$(boot_pids etcd)" ] && hanging=$(boot_pids kube-apiserver) &&
        [ -n "$hanging" ] && ! boot_is_ready "$(boot_probe kube-apiserver)"; then
        systemctl stop kubelet
        # shellcheck disable=SC2086 # One argument for each process.
        kill -KILL $hanging 2>/dev/null || true
    fi
    boot_restart restart kubelet
}

# boot_await NAME [STAMP]: waits until a static pod is healthy. With STAMP, it gives up early on one
# that keeps exiting since that file was written. If `answered` names a file, that is made once the
# pod takes requests, healthy or not.
boot_await() {
    url=$(boot_probe "$1")
    deadline=$(($(date +%s) + 240))
    impatient_at=$(($(date +%s) + 12))
    starts=
    echo "@activity waiting for $1"
    while :; do
        ready=
        ! boot_is_ready "$url" || ready=yes
        if [ -n "${answered-}" ] && [ ! -e "$answered" ] && { [ -n "$ready" ] || [ "$(boot_status "$url")" != 000 ]; }; then
            : | boot_write "$answered" 600
        fi
        [ -z "$ready" ] || { boot_killed= && return 0; }
        if [ -n "${boot_killed-}" ] && [ "$(date +%s)" -ge $impatient_at ] && [ -z "$(boot_pids "$1")" ]; then
            boot_killed=
            boot_wake_kubelet
        fi
        logs=$(find /var/log/pods/kube-system_"$1"-*/"$1" -name '*.log' ${2:+-newer "$2"} -printf '%T@ %p\n' 2>/dev/null | sort -n)
        log=${logs##* }
        # Each start has a log of its own, but the kubelet keeps only the last two.
        starts=$(printf '%s\n' "$starts" "$logs" | sed 's/.* //' | sort -u)
        why=
        if [ -n "${2-}" ] && [ -n "$log" ] && grep -qsE 'Error: unknown flag|flag provided but not defined' "$log"; then
            why="does not know one of its flags"
        elif [ -n "${2-}" ] && [ -n "$log" ] && [ "$(printf '%s\n' "$starts" | grep -cF "${log%/*}")" -ge 4 ] && [ -z "$(boot_pids "$1")" ]; then
            why="keeps exiting"
        elif [ "$(date +%s)" -ge $deadline ]; then
            why="was not healthy at $url within 240 seconds"
        fi
        if [ -n "$why" ]; then
            echo "@cause $1 $why"
            [ -z "$log" ] || { grep -E 'Error: |not defined|command failed' "$log" || tail -n 1 "$log"; } |
                tail -n 1 | cut -d ' ' -f 4- | cut -c1-300 | sed 's/^/@cause /'
            # A pod that never started has no log, and only the kubelet knows why.
            case $why in was*) boot_node_errors ;; esac
            exit 1
        fi
        sleep 0.5
    done
}

# boot_restart_pod NAME: for a static pod whose manifest stays as it is.
boot_restart_pod() {
    echo "@activity restarting $1"
    # shellcheck disable=SC2046 # One argument for each process.
    boot_retire "$1" 0 $(boot_pids "$1")
    boot_await "$1"
}

# Waits until the kubelet has been healthy for a few seconds: bad settings often end it only then.
boot_await_kubelet() {
    url=$(awk '$1 == "healthzPort:" { port = $2 } $1 == "healthzBindAddress:" { host = $2; gsub(/[\047"]/, "", host) }
        END { if (port) print "http://" (host ~ /:/ ? "[" host "]" : host) ":" port "/healthz" }' /var/lib/kubelet/config.yaml)
    pid=$(systemctl show -p MainPID --value kubelet)
    began=$(date +%s)
    echo "@activity waiting for the kubelet"
    while [ "$pid" -gt 0 ] && boot_alive "$pid"; do
        waited=$(($(date +%s) - began))
        if [ $waited -ge 4 ] && { [ -z "$url" ] || [ "$(boot_status "$url")" = 200 ]; }; then return; fi
        [ $waited -lt 120 ] || boot_time_out "the kubelet was not healthy at $url within 120 seconds"
        sleep 0.5
    done
    echo "@cause the kubelet exited"
    journalctl --sync
    journalctl --no-pager -o cat -n 40 -u kubelet | grep -E '^(E[0-9]|Error)' | tail -n 1 | cut -c1-400 | sed 's/^/@cause /'
    exit 1
}
