# shellcheck shell=bash
# Creates hosts and switches their power.

container() { echo "$LAB_PREFIX.$1"; }

check_names() {
  local name
  for name; do
    [[ $name =~ ^[a-zA-Z0-9][a-zA-Z0-9.-]*$ && $name != mirror && $name != vip ]] || die "a host cannot be named '$name'"
  done
  [[ -z $(printf '%s\n' "$@" | sort | uniq -d) ]] || die "a host is named twice"
}

# await HOST CONDITION [SECONDS]: waits until a shell command succeeds on a host that is starting.
await() {
  docker exec "$(container "$1")" timeout "${3:-120}" sh -c "until $2; do sleep 0.2; done" >/dev/null 2>&1 && return
  docker logs --tail 20 "$(container "$1")" >&2
  die "$1 stopped, or did not start within ${3:-120} seconds"
}

# It asks systemd, since a trial connection would show in sshd's log.
host_wait() {
  await "$1" '[ -f /run/sshd.pid ] && systemctl is-active --quiet multi-user.target'
}

programs_volume() { echo "boot-lab-usr-$(cut -c8-19 "$LAB_STATE/image")"; }

# Docker fills a new volume from the image. The lock keeps another lab from using a part of it.
share_programs() {
  flock "$LAB_CACHE/programs.lock" docker run --rm --network none -v "$(programs_volume):/usr" "$(<"$LAB_STATE/image")" true
}

host_create() {
  mirror_record "$(address "$1")" "$1"
  # --privileged fails on an engine that lacks CAP_SYS_RESOURCE, and would expose the machine's devices.
  # A reboot ends only the host's own processes, with a status that Docker takes for a failure.
  docker run --detach --tty --restart on-failure --name "$(container "$1")" --hostname "$1" --label "$LAB_LABEL" \
    --network "$LAB_PREFIX" --ip "$(address "$1")" --dns "$(address mirror)" \
    --cap-add ALL --cap-drop SYS_RESOURCE --cap-drop SYS_TIME --cap-drop SYS_MODULE \
    --security-opt "seccomp=$LAB_ROOT/seccomp.json" --security-opt apparmor=unconfined \
    --security-opt systempaths=unconfined --security-opt label=disable \
    --device-cgroup-rule 'a *:* rwm' --cgroupns private \
    --tmpfs /run --tmpfs /tmp:exec,mode=1777 -v /var -v /opt -v "$(programs_volume):/lab/usr:ro" \
    -e "LAB_MIRROR=$(address mirror)" -e "LAB_MIRROR6=$(address6 mirror)" -e "LAB_ADDRESS6=$(address6 "$1")" \
    -e "LAB_KEY=$(<"$LAB_STATE/id_ed25519.pub")" "$(<"$LAB_STATE/image")" lab-power-on >/dev/null
  host_wait "$1"
}

host_remove() { docker rm --force --volumes "$1" >/dev/null; }

is_running() { [[ $(docker inspect --format '{{.State.Running}}' "$(container "$1")") == true ]]; }

power_off() {
  is_running "$1" || return 0
  docker kill "$(container "$1")" >/dev/null
  docker wait "$(container "$1")" >/dev/null
  rm -f "$LAB_STATE/cut/$1"
}

power_on() {
  docker start "$(container "$1")" >/dev/null
  if [[ $1 == mirror ]]; then
    mirror_wait
  elif is_vm "$1"; then
    vm_wait "$1"
  else
    host_wait "$1"
  fi
}
