# shellcheck shell=bash
# Changes the links between hosts, and from the workstation to them.

# Runs `ip` commands from stdin on the machine's side of the lab's bridges, with no need for sudo.
machine_ip() {
  docker run --rm --interactive --network host --cap-add NET_ADMIN "$(<"$LAB_STATE/image")" ip -batch -
}

bridge_name() { echo "br-$(docker network inspect --format '{{slice .Id 0 12}}' "$LAB_PREFIX")"; }

# A host that reboots gets new cables, so a note of the old ones counts for nothing.
is_cut() { [[ -f $LAB_STATE/cut/$1 ]] && ip link show "$(awk '{ print $1; exit }' "$LAB_STATE/cut/$1")" >/dev/null 2>&1; }

# Takes the host's cables out of their bridges. Its own links stay up, so nothing sends a reset.
link_cut() {
  local index ports
  ! is_cut "$1" || return 0
  ports=$(for index in $(docker exec "$(container "$1")" sh -c 'cat /sys/class/net/eth*/iflink'); do
    ip -oneline link | sed -n "s/^$index: \([^@]*\)@.* master \([^ ]*\) .*/\1 \2/p"
  done)
  [[ -n $ports ]] || die "$1 has no link to cut"
  awk '{ print "link set", $1, "nomaster" }' <<<"$ports" | machine_ip
  echo "$ports" >"$LAB_STATE/cut/$1"
}

link_mend() {
  is_cut "$1" || return 0
  awk '{ print "link set", $1, "master", $2 }' "$LAB_STATE/cut/$1" | machine_ip
  rm "$LAB_STATE/cut/$1"
}

second_address() { address_in 10.214.%s.%s "$1"; }

plug_in() {
  [[ $(docker inspect --format '{{json .NetworkSettings.Networks}}' "$(container "$1")") == *"\"$LAB_PREFIX.2\""* ]] ||
    docker network connect --ip "$(second_address "$1")" "$LAB_PREFIX.2" "$(container "$1")"
}

second_card() {
  local gateway
  gateway=$(second_address mirror)
  docker network inspect "$LAB_PREFIX.2" >/dev/null 2>&1 || network_create "$LAB_PREFIX.2" "${gateway%.*}.0/24"
  plug_in mirror
  docker exec "$(container mirror)" ip route flush default
  plug_in "$1"
  docker exec "$(container "$1")" sh -c "echo $gateway >/etc/lab-gateway && ip route replace default via $gateway"
  second_address "$1"
}

# The hosts set their own IPv6 addresses, because Docker's would turn on the machine's IPv6 forwarding.
# The workstation gets its address when one of theirs is first asked for.
reachable_address6() {
  local address own
  address=$(address6 "$1")
  own=${address%::*}::1
  [[ -n $(ip address show to "$own") ]] || machine_ip <<<"address replace $own/64 dev $(bridge_name) nodad" ||
    die "this engine's bridges have no IPv6"
  echo "$address"
}

link_delay() {
  local name subnet
  [[ $1 =~ ^(0|[1-9][0-9]{0,3})$ ]] || die "the delay must be 0 to 9999 milliseconds"
  name=$(container _delay)
  docker ps --all --quiet --filter "name=^/$name$" | xargs -r docker rm --force >/dev/null
  (($1 > 0)) || return 0
  build python
  subnet=$(address mirror)
  docker run --detach --name "$name" --label "$LAB_LABEL" --network host --cap-add NET_ADMIN --device /dev/net/tun \
    "$(part_image python)" python3 -c "$(<"$LAB_ROOT/delay.py")" "$(bridge_name)" "${subnet%.*}" "$1" >/dev/null
  await _delay '[ -f /tmp/ready ]'
}
