# shellcheck shell=bash
# The images, in docker-registry's storage format, in a folder for each registry.
# To spare the cores that all hosts share, layers are not compressed, and Go programs use one thread
# and collect garbage less often.
# uses: conda runtime layers

# shellcheck source=../lib/common.sh
. "$LAB_ROOT/lib/common.sh"

need jq:jq

link() {
  mkdir -p "$1"
  printf 'sha256:%s' "$2" >"$1/link"
}

# blob STORE FILE MEDIA-TYPE: stores FILE and prints its descriptor.
blob() {
  local digest folder
  digest=$(sha256sum "$2" | head -c 64)
  folder=$1/blobs/sha256/${digest:0:2}/$digest
  mkdir -p "$folder"
  [[ -f $folder/data ]] || cp "$2" "$folder/data"
  printf '{"mediaType":"application/vnd.oci.image.%s","digest":"sha256:%s","size":%s}\n' "$3" "$digest" "$(stat -c %s "$2")"
}

# image REGISTRY/NAME TAGS CONFIG LAYER...: a layer is one of the layers part, or one made by `layer`.
image() {
  local store=${1%%/*}/docker/registry/v2 tags=$2 config=$3 repository layer layers digest tag
  repository=$store/repositories/${1#*/}
  shift 3
  layers=$(for layer in libc "$@"; do blob "$store" "work/$layer.tar" layer.v1.tar; done | jq -s .)
  jq -c --argjson layers "$layers" '{
    architecture: "amd64", os: "linux",
    config: (. + {Env: ["PATH=/usr/local/bin:/usr/sbin:/usr/bin", "GOMAXPROCS=1", "GOGC=300"]}),
    rootfs: {type: "layers", diff_ids: [$layers[].digest]}
  }' <<<"$config" >work/config
  blob "$store" work/config config.v1+json | jq --argjson layers "$layers" '{
    schemaVersion: 2, mediaType: "application/vnd.oci.image.manifest.v1+json", config: ., layers: $layers
  }' >work/manifest
  for digest in $(jq -r '(.config, .layers[]).digest[7:]' work/manifest); do
    link "$repository/_layers/sha256/$digest" "$digest"
  done
  digest=$(blob "$store" work/manifest manifest.v1+json | jq -r '.digest[7:]')
  link "$repository/_manifests/revisions/sha256/$digest" "$digest"
  for tag in $tags; do
    link "$repository/_manifests/tags/$tag/current" "$digest"
    link "$repository/_manifests/tags/$tag/index/sha256/$digest" "$digest"
  done
}

# layer FILE...: makes the layer `own`, which holds these programs in /usr/local/bin.
layer() {
  tar -cf work/own.tar --dereference --owner=0 --group=0 --numeric-owner --mode=755 \
    --absolute-names --transform 's|.*/|usr/local/bin/|' "$@"
}

# The tags under which the lab's kubeadm versions look for an image by default.
default_tags() { sed -n "s|^registry.k8s.io/$1:||p" work/defaults | sort -u; }

mkdir work
cp "$PART_LAYERS"/*.tar work

for source in "$PART_CONDA"/kubernetes/*; do
  tag=v${source##*/}
  "$source/bin/kubeadm" config images list --kubernetes-version "$tag" >>work/defaults
  for name in kube-apiserver kube-controller-manager kube-scheduler; do
    layer "$source/bin/$name"
    image "registry.k8s.io/$name" "$tag" '{}' own
  done
  layer "$source/bin/kube-proxy"
  image registry.k8s.io/kube-proxy "$tag" '{}' iptables own
done

layer "$PART_RUNTIME"/usr/bin/{etcd,etcdctl,etcdutl}
image registry.k8s.io/etcd "$(<"$PART_RUNTIME/version/etcd-server")-0 $(default_tags etcd)" '{"Cmd": ["etcd"]}' own

layer "$PART_CONDA"/coredns/*/bin/coredns "$FILES/start-coredns"
image registry.k8s.io/coredns/coredns "$(default_tags coredns/coredns)" '{"Entrypoint": ["start-coredns"]}' shell own

layer "$FILES/pause"
image registry.k8s.io/pause "$(default_tags pause)" '{"Entrypoint": ["pause"]}' shell pause own

image registry.lab.test/busybox lab '{"Cmd": ["sh"]}' shell

layer "$FILES/lab-network"
image registry.lab.test/lab-network lab '{"Entrypoint": ["lab-network"]}' shell iptables network own

rm -r work
