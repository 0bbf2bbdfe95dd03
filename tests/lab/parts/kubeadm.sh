# shellcheck shell=bash
# Every kubeadm that checks what `boot render` writes, as VERSION/kubeadm.
# uses: conda

configured=$(sed -n 's/^channel_alias: *//p' ~/.mambarc ~/.condarc /etc/conda/.condarc 2>/dev/null | tr -d "\"'\r") || true
server=${CONDA_CHANNEL_ALIAS:-${configured%%$'\n'*}}
server=${server:-https://conda.anaconda.org}

while read -r version file digest; do
  curl -fsSL --retry 3 --max-time 600 -o "$file" "${server%/}/conda-forge/linux-64/$file"
  sha256sum --check <<<"$digest  $file"
  mkdir "$version"
  case $file in
    *.conda) unzip -p "$file" 'pkg-*' | zstd -dc ;;
    *) bzip2 -dc "$file" ;;
  esac | tar -x --no-same-owner -C "$version" --strip-components 1 bin/kubeadm
  rm "$file"
done <<'PACKAGES'
1.23.6 kubernetes-node-1.23.6-h77c71de_0.tar.bz2 1ff0f058dc3cb67b0db55fdd16e6ce885d744507fbb88f73f5fb67dcff734a39
1.30.3 kubernetes-node-1.30.3-haa56f51_0.conda f68ae0e802d5db2bdbdb46b512a7b64fcf3eac339c10330ce77e48ec2581595e
1.31.4 kubernetes-node-1.31.4-h6d84b8b_0.conda 9e274292d2ea18eafc4901e1343a4efd36bb8ed441d2cdd24498a3ec4d421006
1.32.3 kubernetes-node-1.32.3-h6d84b8b_0.conda 063ee1d817ee574d52bc037651c96b7dcb7c832fc228fb705bc52a88fec86786
PACKAGES

for release in "$PART_CONDA"/kubernetes/*; do
  mkdir "${release##*/}"
  ln -s "$release/bin/kubeadm" "${release##*/}/"
done
