# shellcheck shell=bash
# Takes programs out of conda-forge's packages, with no conda.

# shellcheck source=common.sh
. "$LAB_ROOT/lib/common.sh"

need curl:curl unzip:unzip zstd:zstd bzip2:bzip2

# The machine's own mirror, if it has one.
conda_server() {
  local configured server
  configured=$(sed -n 's/^channel_alias: *//p' ~/.mambarc ~/.condarc /etc/conda/.condarc 2>/dev/null | tr -d "\"'\r") || true
  server=${CONDA_CHANNEL_ALIAS:-${configured%%$'\n'*}}
  server=${server:-https://conda.anaconda.org}
  echo "${server%/}"
}

# conda_unpack FOLDER PACKAGE-FILE SHA256 TAR-ARGUMENT...
conda_unpack() {
  local folder=$1 file=$2 digest=$3
  curl -fsSL --retry 3 --max-time 600 -o "$file" "$(conda_server)/conda-forge/linux-64/$file"
  sha256sum --check <<<"$digest  $file"
  mkdir -p "$folder"
  case $file in
    *.conda) unzip -p "$file" 'pkg-*' | zstd -dc ;;
    *) bzip2 -dc "$file" ;;
  esac | tar -x --no-same-owner -C "$folder" "${@:4}"
  rm "$file"
}
