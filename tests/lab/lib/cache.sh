# shellcheck shell=bash
# Builds each part once. A part's folder is named after a hash of its recipe and of the parts it
# uses, and never changes once built, so checkouts and running labs can share the cache.
#
# The recipe of part NAME is parts/NAME.sh, the files in parts/NAME/, and the files it sources.
# It runs in an empty folder, which becomes the part. Its "# uses:" line names other parts, whose
# folders it receives in variables such as $PART_BASE. A part that is a Docker image holds the
# image's id in a file named `image`.

part_uses() { sed -n 's/^# uses: //p' "$LAB_ROOT/parts/$1.sh"; }

part_recipe() (
  cd "$LAB_ROOT" || exit
  echo "parts/$1.sh"
  sed -n 's/^# shellcheck source=//p' "parts/$1.sh" | sed 's|^\.\./||' | grep -v common.sh || true
  [[ ! -d parts/$1 ]] || find "parts/$1" -type f | LC_ALL=C sort
)

part_key() {
  local used
  {
    part_recipe "$1" | (cd "$LAB_ROOT" && xargs sha256sum)
    for used in $(part_uses "$1"); do part_key "$used"; done
  } | sha256sum | cut -c1-12
}

part_path() { echo "$LAB_CACHE/parts/$1-$(part_key "$1")"; }

part_is_built() {
  [[ -d $1 ]] && { [[ ! -f $1/image ]] || docker image inspect "$(<"$1/image")" >/dev/null 2>&1; }
}

part_build() (
  local name=$1 path used uses began
  path=$(part_path "$name")
  part_is_built "$path" && return
  read -ra uses <<<"$(part_uses "$name")"
  each 4 part_build "${uses[@]}"
  mkdir -p "$LAB_CACHE/parts"
  exec 9>"$path.lock"
  flock -w 1800 9 || die "waited 30 minutes for another build of $name"
  part_is_built "$path" && return
  for used in "${uses[@]}"; do export "PART_${used^^}=$(part_path "$used")"; done
  say "building $name"
  began=$SECONDS
  rm -rf "$path" "$path.new"
  mkdir "$path.new"
  cd "$path.new" || exit
  umask 022
  if ! IMAGE_TAG=boot-lab:${path##*/} FILES=$LAB_ROOT/parts/$name \
    bash -euo pipefail -O inherit_errexit "$LAB_ROOT/parts/$name.sh" >"$path.log" 2>&1 </dev/null 9>&-; then
    tail -n 20 "$path.log" >&2
    die "building $name failed; the whole log is $path.log"
  fi
  mv "$path.new" "$path"
  say "built $name in $((SECONDS - began)) s"
)

part_image() { cat "$(part_path "$1")/image"; }

build() {
  [[ $(uname -sm) == 'Linux x86_64' ]] || die "the lab needs Linux on x86_64"
  docker version >/dev/null 2>&1 || die "the lab needs a running Docker engine that this user may use"
  each 8 part_build "$@"
}
