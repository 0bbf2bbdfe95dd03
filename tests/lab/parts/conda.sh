# shellcheck shell=bash
# Kubernetes, CoreDNS and Helm from conda-forge, as PROGRAM/VERSION/bin/*.

# shellcheck source=../lib/common.sh
. "$LAB_ROOT/lib/common.sh"

need curl:curl unzip:unzip zstd:zstd bzip2:bzip2

configured=$(sed -n 's/^channel_alias: *//p' ~/.mambarc ~/.condarc /etc/conda/.condarc 2>/dev/null | tr -d "\"'\r") || true
server=${CONDA_CHANNEL_ALIAS:-${configured%%$'\n'*}}
server=${server:-https://conda.anaconda.org}

while read -r folder file digest; do
  curl -fsSL --retry 3 --max-time 600 -o "$file" "${server%/}/conda-forge/linux-64/$file"
  sha256sum --check <<<"$digest  $file"
  mkdir -p "$folder"
  case $file in
    *.conda) unzip -p "$file" 'pkg-*' | zstd -dc ;;
    *) bzip2 -dc "$file" ;;
  esac | tar -x --no-same-owner -C "$folder" --exclude=kube-aggregator --exclude=kubectl-convert bin
  rm "$file"
done <<'PACKAGES'
kubernetes/1.34.3 kubernetes-client-1.34.3-h6950dcc_0.conda 1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e
kubernetes/1.34.3 kubernetes-node-1.34.3-h6950dcc_0.conda d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16
kubernetes/1.34.3 kubernetes-server-1.34.3-h6950dcc_0.conda 631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907
kubernetes/1.33.4 kubernetes-client-1.33.4-hc050d84_0.conda 70e226ee1a834aa3d9d7010cdeebc5f51f52b0c370fb34e62a8ff1c8b4af32a1
kubernetes/1.33.4 kubernetes-node-1.33.4-hc050d84_0.conda 9b18045f00f969cfd1691a7744bdd536e531c80b01178b73fadfc3fc181cb8aa
kubernetes/1.33.4 kubernetes-server-1.33.4-hc050d84_0.conda a961963d4f91b4763933e3ca79fe67572a9a3a3826b1dfea4e159d0aca2f4cb9
coredns/1.8.4 coredns-1.8.4-ha8f183a_0.tar.bz2 c08a38880c25d4e5ac2be81f308530d3be55a25b7ee6cbeea67552a449273c7e
helm/4.2.0 kubernetes-helm-4.2.0-h519d9b9_0.conda 3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b
PACKAGES
chmod 755 ./*/*/bin/*
