# shellcheck shell=bash disable=SC2154
# Hosts that are emulated machines. Each one's emulator is a container at the host's address.

is_vm() { [[ -f $LAB_STATE/vms/$1 ]]; }

vm_wait() { await "$1" 'lab-exec systemctl is-active --quiet multi-user.target || ! sleep 3' 600; }

vm_create() {
  check_names "$1"
  build vm
  [[ ! -f $LAB_STATE/hosts/$1 ]] || die "lab $LAB_NAME already has a host $1"
  host_reserve "$1"
  folder_name_host "$1"
  mkdir -p "$LAB_STATE/vms"
  : >"$LAB_STATE/vms/$1"
  docker create --name "$(container "$1")" --hostname "$1" --label "$LAB_LABEL" \
    --network "$LAB_PREFIX" --ip "$(address "$1")" --dns "$(address mirror)" \
    --cap-add NET_ADMIN --security-opt label=disable -v /var -v "$(part_path vm):/mnt/vm:ro" \
    -e "LAB_MIRROR=$(address mirror)" -e "LAB_SITES=${sites[*]}" -e "LAB_KEY=$(<"$LAB_STATE/id_ed25519.pub")" \
    "$(part_image vm)" lab-power-on >/dev/null
  docker cp "$LAB_STATE/id_ed25519" "$(container "$1"):/mnt/key" >/dev/null
  power_on "$1"
}
