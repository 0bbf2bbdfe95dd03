# shellcheck shell=bash
# What every script of the lab needs: messages, the cache's place, and the machine's tools.

LAB_CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/boot-lab
export LAB_CACHE

say() { printf 'lab: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 1
}

# need COMMAND:PACKAGE...: installs the Debian package of each missing command, or names it.
need() {
  local pair missing=() sudo=()
  for pair; do
    command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo -n)
  say "installing ${missing[*]}"
  mkdir -p "$LAB_CACHE"
  {
    flock 8
    "${sudo[@]}" apt-get update -qq || true
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends \
      -o DPkg::Lock::Timeout=300 "${missing[@]}"
  } 8>"$LAB_CACHE/install.lock" >&2 </dev/null ||
    die "cannot install these Debian packages; install them or their equivalents: ${missing[*]}"
}

# each LIMIT FUNCTION ITEM...: calls FUNCTION on every item, LIMIT at a time. Fails if any call does.
each() {
  local limit=$1 function=$2 item pids=() pid status=0
  shift 2
  for item; do
    if ((${#pids[@]} >= limit)); then
      wait "${pids[0]}" || status=1
      pids=("${pids[@]:1}")
    fi
    "$function" "$item" &
    pids+=($!)
  done
  for pid in "${pids[@]}"; do wait "$pid" || status=1; done
  return "$status"
}
