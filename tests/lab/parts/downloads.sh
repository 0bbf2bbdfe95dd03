# shellcheck shell=bash
# Upstream's download sites, as SITE/PATH, with the checksum file that each publishes.
# uses: conda runtime

# shellcheck source=../lib/common.sh
. "$LAB_ROOT/lib/common.sh"

need pigz:pigz

# A gzip file that is not compressed: the same few cores serve and unpack it for every host.
archive() {
  local file=$1
  shift
  mkdir -p "${file%/*}"
  tar -c --owner=0 --group=0 --numeric-owner "$@" | pigz -0 >"$file"
}

checksum() (cd "${1%/*}" && sha256sum "${1##*/}")

for source in $(printf '%s\n' "$PART_CONDA"/kubernetes/* | sort -V); do
  version=${source##*/}
  folder=dl.k8s.io/release/v$version/bin/linux/amd64
  mkdir -p "$folder"
  for name in kubeadm kubelet kubectl; do
    ln "$source/bin/$name" "$folder"
    checksum "$folder/$name" | head -c 64 >"$folder/$name.sha256"
  done
  printf 'v%s' "$version" | tee dl.k8s.io/release/stable.txt >"dl.k8s.io/release/stable-${version%.*}.txt"
done

version=$(<"$PART_RUNTIME/version/containerd")
file=github.com/containerd/containerd/releases/download/v$version/containerd-static-$version-linux-amd64.tar.gz
archive "$file" -C "$PART_RUNTIME/usr" --no-recursion bin bin/{containerd,containerd-shim-runc-v2,ctr}
checksum "$file" >"$file.sha256sum"

folder=github.com/opencontainers/runc/releases/download/v$(<"$PART_RUNTIME/version/runc")
mkdir -p "$folder"
cp -L "$PART_RUNTIME/usr/sbin/runc" "$folder/runc.amd64"
# Upstream's list names other files too, so a reader must pick the right line.
cat >"$folder/runc.sha256sum" <<LIST
-----BEGIN PGP SIGNED MESSAGE-----
Hash: SHA256

$(sha256sum <<<libseccomp | head -c 64)  libseccomp-2.5.6.tar.gz
$(checksum "$folder/runc.amd64")
$(sha256sum <<<source | head -c 64)  runc.tar.xz
-----BEGIN PGP SIGNATURE-----

$(base64 <<<'The lab copies the shape of a signature, and signs nothing.')
-----END PGP SIGNATURE-----
LIST

version=$(<"$PART_RUNTIME/version/containernetworking-plugins")
file=github.com/containernetworking/plugins/releases/download/v$version/cni-plugins-linux-amd64-v$version.tgz
archive "$file" -C "$PART_RUNTIME/usr/lib/cni" .
checksum "$file" >"$file.sha256"

for source in "$PART_CONDA"/helm/*; do
  file=get.helm.sh/helm-v${source##*/}-linux-amd64.tar.gz
  archive "$file" -C "$source" --transform 's/^bin/linux-amd64/' bin
  checksum "$file" >"$file.sha256sum"
done
