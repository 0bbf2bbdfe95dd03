# shellcheck shell=sh disable=SC2154
# Installs CRI-O's static bundle.

boot_crio=/var/lib/boot/installed/cri-o

# boot_has_crio VERSION SHA256: changes nothing. An empty digest stands for any.
boot_has_crio() {
    grep -qs "^$1 $2" $boot_crio || return 1
    [ "$(cut -c67- $boot_crio.sums | xargs -d '\n' stat -c '%s %Y %Z %i %a')" = "$(cat $boot_crio.stat)" ] ||
        sha256sum -c --status $boot_crio.sums
}

# boot_install_crio VERSION SHA256 STORE. Follows lib.sh and download.sh.
boot_install_crio() (
    staged=$boot_cache/cri-o.d
    trap 'rm -rf --one-file-system "$staged"' EXIT
    mkdir -p "$staged"
    tar -xzf "$boot_cache/$2" -C "$staged" --no-same-owner cri-o/bin || { rm -f "$boot_cache/$2" && exit 1; }
    # podman uses the same store, so a reset may delete only one that began with boot's CRI-O.
    [ -n "$(find "$3/" -mindepth 1 -maxdepth 1 ! -name lost+found 2>/dev/null)" ] ||
        printf '%s\n' "$3" >>"$boot_state/crio-roots"
    boot_owe_restart crio
    : >"$boot_run/placed"
    for path in /usr/local/bin/crio /usr/local/bin/pinns /usr/local/bin/crictl \
        /usr/libexec/crio/conmon /usr/libexec/crio/crun /usr/libexec/crio/runc; do
        program=$staged/cri-o/bin/${path##*/}
        [ -f "$program" ] || boot_fail "the archive of cri-o lacks bin/${path##*/}"
        boot_claim "$path"
        boot_write "$path" 755 <"$program"
        printf '%s\n' "$path" >>"$boot_run/placed"
    done
    xargs -d '\n' sha256sum <"$boot_run/placed" | boot_record cri-o "$1 $2"
    # The container policy has no rule for this folder.
    [ ! -e /sys/fs/selinux/enforce ] ||
        chcon -t container_runtime_exec_t /usr/local/bin/crio /usr/libexec/crio/crun /usr/libexec/crio/runc
    rm -f "$boot_cache/$2"
)
