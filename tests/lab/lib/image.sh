# shellcheck shell=bash
# Derives Docker images with no registry, builder or network.

# in_image PART SCRIPT [DOCKER-OPTION...]: runs SCRIPT in PART's image. It finds the recipe's files
# in /mnt/files and the CA in /mnt/ca, and `add PACKAGE...` installs from the lab's apt repository.
in_image() {
  local image script=$2 mounts=()
  image=$(<"$1/image")
  shift 2
  [[ ! -d $FILES ]] || mounts+=(-v "$FILES:/mnt/files:ro")
  [[ ! -v PART_CA ]] || mounts+=(-v "$PART_CA:/mnt/ca:ro")
  [[ ! -v PART_DEBS ]] || mounts+=(-v "$PART_DEBS:/mnt/debs:ro")
  docker run --network none --security-opt label=disable "${mounts[@]}" "$@" "$image" bash -euo pipefail -c '
    add() {
      local apt=(apt-get -qy -o Dir::Etc::SourceList=/mnt/list -o Dir::Etc::SourceParts=-)
      echo "deb [trusted=yes] file:/mnt/debs ./" >/mnt/list
      "${apt[@]}" update
      DEBIAN_FRONTEND=noninteractive "${apt[@]}" install --no-install-recommends "$@"
      rm -rf /mnt/list /var/lib/apt/lists/* /var/cache/apt/*.bin
    } >&2
  '"$script"
}

# derive PART SCRIPT: makes this part the image that SCRIPT leaves behind.
derive() {
  local status=0
  in_image "$1" "$2" --cidfile container && docker commit "$(<container)" "$IMAGE_TAG" >image || status=$?
  docker rm "$(<container)"
  rm container
  return "$status"
}
