# shellcheck shell=bash
# Writes the cluster folder that `lab up` prints.

folder_path() { cat "$LAB_STATE/folder"; }

# folder_create KUBERNETES-VERSION
folder_create() {
  local folder versions helm
  folder=$(mktemp -d "$LAB_STATE/cluster.XXXXXX")
  echo "$folder" >"$LAB_STATE/folder"
  versions=$(part_path runtime)/version
  helm=$(ls "$(part_path conda)/helm")
  cp -r "$LAB_ROOT/folder/addons" "$folder"
  cp "$LAB_STATE"/id_ed25519{,.pub} "$folder"
  cp "$(part_path ca)/ca.crt" "$folder/lab-ca.crt"
  sed -e "s/@KUBERNETES@/$1/; s/@HELM@/$helm/; s/@ETCD@/$(<"$versions/etcd-server")/" \
    -e "s/@CONTAINERD@/$(<"$versions/containerd")/; s/@RUNC@/$(<"$versions/runc")/" \
    -e "s/@CNI@/$(<"$versions/containernetworking-plugins")/" \
    "$LAB_ROOT/folder/cluster.toml" >"$folder/cluster.toml"
  : >"$folder/lab_host_keys"
  cat >"$folder/ssh_config" <<CONFIG
Host *
  User ops
  IdentityFile "$folder/id_ed25519"
  IdentitiesOnly yes
  UserKnownHostsFile "$folder/lab_host_keys"
  StrictHostKeyChecking accept-new
  LogLevel ERROR
CONFIG
}

# folder_name_host HOST: adds to ssh_config rather than writing it anew, to keep what a test changed.
folder_name_host() {
  local config
  config=$(folder_path)/ssh_config
  grep -qxF "Host $1" "$config" || sed -i "/^Host \*$/i Host $1\n  HostName $(address "$1")\n" "$config"
}

# Leaves boot's own known_hosts alone, so that boot sees the key change.
folder_forget_key() {
  sed -i "/^\($(address "$1")\|$(address6 "$1")\)[ ,]/d" "$(folder_path)/lab_host_keys"
}
