# shellcheck shell=sh
# Prints what a member's components run with, for `boot security report`. Follows components.sh.

for name in kube-apiserver kube-controller-manager kube-scheduler etcd kubelet; do
    pid=$(boot_pids $name | head -n 1)
    [ -n "$pid" ] || continue
    printf '\n== flags %s\n' $name
    tr '\0' '\n' <"/proc/$pid/cmdline"
done

printf '\n== kubelet\n'
cat /var/lib/kubelet/config.yaml

printf '\n== files\n'
stat -L -c '%a %U:%G %n' /etc/kubernetes/*.conf /etc/kubernetes/manifests/*.yaml /etc/kubernetes/pki/*.key \
    /etc/kubernetes/pki/etcd/*.key /var/lib/kubelet/config.yaml "$(systemctl show -p FragmentPath --value kubelet)" \
    "$@" 2>/dev/null || true
printf '\n== end\n'
