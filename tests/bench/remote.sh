# shellcheck shell=bash disable=SC2154
# How the scripts reach lab hosts: one shared connection each. The caller sets folder and first.
sockets=$(mktemp -d)
ssh=(ssh -F "$folder/ssh_config" -o ControlMaster=auto -o "ControlPath=$sockets/%n" -o ControlPersist=60)

hang_up() {
  local socket
  for socket in "$sockets"/*; do "${ssh[@]}" -O exit "${socket##*/}" 2>/dev/null || true; done
  rm -r "$sockets"
}
trap hang_up EXIT

# on HOST WORD...
on() { "${ssh[@]}" "$1" sudo env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin "${*:2}"; }
kubectl() { on "$first" kubectl --kubeconfig /etc/kubernetes/admin.conf "$@"; }
