# shellcheck shell=bash
# Every kubeadm that checks what `boot render` writes, as VERSION/kubeadm.
# uses: conda

# shellcheck source=../lib/conda.sh
. "$LAB_ROOT/lib/conda.sh"

while read -r version file digest; do
  conda_unpack "$version" "$file" "$digest" --strip-components 1 bin/kubeadm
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
