# shellcheck shell=sh
# boot_can_fetch MANAGER PACKAGE...: whether the host's repositories answer and have the packages.
# It reads their lists afresh into a temporary folder, since the host's own may be from better days.

# dnf_query SECONDS ARGUMENT...: prints the names of the packages that match.
dnf_query() (
    seconds=$1
    shift
    timeout "$seconds" dnf --quiet --setopt=cachedir="$scratch" --setopt=logdir="$scratch" --setopt=timeout=8 \
        --setopt=retries=1 --assumeyes repoquery --queryformat '%{name}\n' "$@"
)

# A query that runs out of time proves nothing against the host.
dnf_finds() {
    names=$(dnf_query 10 "$@")
    [ $? -eq 124 ] || [ -n "$names" ]
}

boot_can_fetch() {
    manager=$1
    shift
    scratch=$(mktemp -d) || return 0
    trap 'rm -rf --one-file-system "$scratch"' EXIT
    case $manager in
    apt-get)
        mkdir -p "$scratch/lists/partial"
        cat >"$scratch/apt.conf" <<SETTINGS
Dir::State::Lists "$scratch/lists"; Dir::Cache "$scratch"; APT::Sandbox::User "root";
Acquire { Retries "0"; Languages "none"; http::Timeout "8"; https::Timeout "8"; };
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
SETTINGS
        # One broken repository fails the update, but need not fail the installation.
        timeout 45 apt-get -c "$scratch/apt.conf" update
        [ $? -eq 124 ] || apt-get -c "$scratch/apt.conf" install --simulate --no-install-recommends "$@"
        ;;
    dnf)
        found=$(dnf_query 45 "$@")
        [ $? -eq 124 ] || for package; do
            # `dnf install` also takes a name that a package only provides, and one with a version.
            printf '%s\n' "$found" | grep -qxF "$package" ||
                dnf_finds --whatprovides "$package" || dnf_finds "$package" || return 1
        done
        ;;
    zypper)
        timeout 45 zypper --non-interactive --cache-dir "$scratch" install --dry-run --no-recommends "$@"
        # 7 is another process's lock, and 106 one broken repository among others.
        case $? in 0 | 7 | 106 | 124) ;; *) return 1 ;; esac
        ;;
    esac </dev/null
}
