# shellcheck shell=bash
# A lab's networks and addresses. Lab number N has 10.213.N.0/24, fd00:b007:N::/64 and, for second
# cards, 10.214.N.0/24. In each, 1 is the workstation, 2 the mirror, 10 to 249 hosts, and 250 is free.

first_host=10
last_host=249

# network_create NAME SUBNET
network_create() { docker network create --internal --label "$LAB_LABEL" --subnet "$2" "$1" >/dev/null; }

network_up() (
  local start try number error=
  start=$(cksum <<<"$LAB_NAME" | cut -d' ' -f1)
  # Docker refuses a subnet that is taken, but not reliably when asked twice at once.
  exec 9>"$LAB_CACHE/network.lock"
  flock 9
  for try in {0..249}; do
    number=$(((start + try) % 250))
    [[ -z $(ip route show root "10.213.$number.0/24") ]] || continue
    if error=$(network_create "$LAB_PREFIX" "10.213.$number.0/24" 2>&1); then
      echo "$number" >"$LAB_STATE/number"
      return
    fi
    [[ $error == *overlap* ]] || break
  done
  die "cannot make a network in 10.213.0.0/16: $error"
)

host_number() {
  case $1 in
    mirror) echo 2 ;;
    vip) echo 250 ;;
    *) cat "$LAB_STATE/hosts/$1" 2>/dev/null || die "lab $LAB_NAME has no host $1" ;;
  esac
}

# host_reserve HOST: gives a new host the next address.
host_reserve() {
  local number
  [[ ! -f $LAB_STATE/hosts/$1 ]] || return 0
  number=$((first_host + $(find "$LAB_STATE/hosts" -type f | wc -l)))
  ((number <= last_host)) || die "a lab holds at most $((last_host - first_host + 1)) hosts"
  echo "$number" >"$LAB_STATE/hosts/$1"
}

# address_in FORMAT HOST
address_in() {
  local host
  host=$(host_number "$2")
  # shellcheck disable=SC2059
  printf "$1\n" "$(<"$LAB_STATE/number")" "$host"
}

address() { address_in 10.213.%s.%s "$1"; }
address6() { address_in fd00:b007:%s::%s "$1"; }
