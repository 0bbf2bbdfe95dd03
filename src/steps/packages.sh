# shellcheck shell=sh disable=SC2154
# boot_packages SECONDS MANAGER PACKAGE... waits up to SECONDS for other users of the package
# manager. Follows lib.sh.

log=$boot_run/packages.log

# patiently COMMAND...: runs it again for as long as it fails on another process's lock.
patiently() {
    named=
    while :; do
        status=0
        "$@" >"$log" 2>&1 </dev/null || status=$?
        # zypper's way to say that it succeeded, but skipped a repository or advises a restart.
        case $1:$status in zypper:10[0236]) status=0 ;; esac
        if [ $status -eq 0 ] || ! grep -qE \
            'Could not get lock|(is|was|already) locked by|Another transaction is in progress' "$log"; then
            cat "$log"
            return $status
        fi
        pid=$(sed -nE 's/.*(by process|with pid|locked by) ([0-9]+).*/\2/p' "$log" | head -n 1)
        holder="another process"
        if name=$(cat "/proc/${pid:-unknown}/comm" 2>/dev/null); then holder="$name (process $pid)"; fi
        [ "$holder" = "$named" ] || echo "@notice waiting for $holder to release the package manager's lock"
        named=$holder
        [ "$(date +%s)" -lt "$deadline" ] ||
            boot_fail "$holder still holds the package manager's lock after $patience seconds" \
                "let it finish, or stop it, then run the same command again"
        sleep 1
    done
}

apt_install() {
    patiently apt-get install -y -q --no-install-recommends --no-remove -o Dpkg::Use-Pty=0 \
        -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold "$@"
}

# One broken repository fails the update, but need not fail the installation.
apt_update() {
    echo "@activity updating the package lists"
    patiently apt-get update -q -o Acquire::Languages=none -o APT::Get::List-Cleanup=false || true
    echo "@activity installing $*"
}

apt_ask_nothing() {
    export DEBIAN_FRONTEND=noninteractive APT_LISTCHANGES_FRONTEND=none APT_LISTBUGS_FRONTEND=none \
        NEEDRESTART_SUSPEND=1 NEEDRESTART_MODE=l
}

with_apt() {
    apt_ask_nothing
    updated=yes
    for list in /var/lib/apt/lists/*_Packages*; do
        [ ! -e "$list" ] || updated=
    done
    [ -z "$updated" ] || apt_update "$@"
    apt_install "$@" && return
    if grep -qE 'dpkg was interrupted|--fix-broken' "$log"; then
        echo "@notice finishing an installation that was interrupted"
        patiently dpkg --force-confdef --force-confold --configure -a || apt_install --fix-broken || true
        apt_install "$@" && return
    fi
    [ -z "$updated" ] || return 1
    apt_update "$@"
    apt_install "$@"
}

with_dnf() {
    set -- -y --setopt=install_weak_deps=False --setopt=exit_on_lock=True install "$@"
    patiently dnf "$@" || patiently dnf --refresh "$@"
}

with_zypper() {
    set -- --non-interactive install --no-recommends "$@"
    patiently zypper "$@" && return
    patiently zypper --non-interactive refresh || true
    patiently zypper "$@"
}

boot_packages() {
    patience=$1 manager=$2
    deadline=$(($(date +%s) + patience))
    shift 2
    case $manager in
    apt-get) with_apt "$@" ;;
    dnf) with_dnf "$@" ;;
    zypper) with_zypper "$@" ;;
    esac || boot_fail "$manager cannot install $*" \
        "check the host's package repositories and [proxy], or install them yourself, then run the same command again"
}

# boot_update_packages SECONDS MANAGER installs every update that removes no package.
boot_update_packages() {
    patience=$1 manager=$2
    deadline=$(($(date +%s) + patience))
    echo "@activity installing updates"
    case $manager in
    apt-get)
        apt_ask_nothing
        patiently apt-get update -q && patiently apt-get upgrade -y -q --with-new-pkgs -o Dpkg::Use-Pty=0 \
            -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold
        ;;
    dnf)
        # Amazon Linux sees no package newer than its image, unless it is given a release.
        release=
        [ -e /etc/dnf/vars/releasever ] || ! grep -qsxE 'ID="?amzn"?' /etc/os-release || release=latest
        patiently dnf -y --refresh --setopt=exit_on_lock=True ${release:+"--releasever=$release"} upgrade
        ;;
    zypper) patiently zypper --non-interactive update ;;
    esac || boot_fail "$manager cannot install the updates" \
        "check the host's package repositories and [proxy], then run the same command again"
}

# boot_await_packages SECONDS MANAGER returns once nothing is installing packages.
boot_await_packages() {
    patience=$1
    deadline=$(($(date +%s) + patience))
    case $2 in
    # It takes dpkg's lock, and only that matters: broken dependencies are no reason not to reboot.
    apt-get) patiently apt-get check -q || true ;;
    *)
        while grep -qsxE 'dnf|dnf5|dnf-automatic|yum|rpm|zypper|Zypp-main' /proc/[0-9]*/comm; do
            [ "$(date +%s)" -lt "$deadline" ] ||
                boot_fail "a package manager still runs after $patience seconds" "let it finish, then run the same command again"
            sleep 1
        done
        ;;
    esac
}
