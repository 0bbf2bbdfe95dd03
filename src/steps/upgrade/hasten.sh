# shellcheck shell=sh
# Shortens the API server's restart during kubeadm's upgrade. Follows components.sh.

# boot_hasten PID: for as long as that process lives, kills an API server five seconds after it has
# stopped listening. It would wait half a minute for watches that never end.
boot_hasten() {
    url=$(boot_probe kube-apiserver 2>/dev/null) || return 0
    listened='' closed_for=0
    while sleep 1 && boot_alive "$1"; do
        server=$(boot_pids kube-apiserver)
        status=0
        curl -gsk -m 2 --noproxy '*' -o /dev/null "$url" || status=$?
        # curl's status 7 is a refused connection.
        if [ $status -ne 7 ]; then
            listened=$server closed_for=0
        elif [ -n "$server" ] && [ "$server" = "$listened" ] && [ $((closed_for += 1)) -ge 5 ]; then
            echo "ending kube-apiserver, which has stopped listening"
            # shellcheck disable=SC2086 # One argument for each process.
            kill -KILL $server 2>/dev/null || true
        fi
    done
}
