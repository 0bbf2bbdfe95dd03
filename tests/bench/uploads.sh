# shellcheck shell=bash disable=SC2154
# A bundle with one very large file: the memory to make it, and the time to upload that file.

# make_bundle: on one fresh host, whose mirror has 512 MiB of random bytes in place of runc.
make_bundle() {
  [[ -z ${folder-} || $folder != "${bundled-}" ]] || return 0
  fresh_hosts 1 0
  list_hosts 1 0
  bundled=$folder
  sed "s/@MIRROR@/$(lab addr mirror)/g" "$BENCH_ROOT/../lab/mirrors.toml" >>"$folder/cluster.toml"
  head -c 512M /dev/urandom >"$folder/large"
  # shellcheck disable=SC2016
  lab exec mirror sh -ec 'cd /mnt/downloads; own=/srv/override/$(dirname github.com/*/runc/*/*/*/runc.amd64)
    mkdir -p "$own"; cd "$own"; cat >runc.amd64; sha256sum runc.amd64 >runc.sha256sum' <"$folder/large"
  local run
  for ((run = 0; run < RUNS; run++)); do
    rm -rf "$folder/cache"
    measured bundle env XDG_CACHE_HOME="$folder/cache" HTTPS_PROXY=http://127.0.0.1:1 NO_PROXY="$(lab addr mirror)" \
      "$BOOT" -C "$folder" bundle create "$folder/all.tar"
  done
}

blank_host() {
  lab add cp1
  rm -f "$folder/known_hosts"
  sync
}

# The connection is open before the clock starts, as boot's is.
upload_by_ssh() {
  local ssh=(ssh -F "$folder/ssh_config" -o ControlMaster=auto -o ControlPersist=60 -S "$BENCH_RESULTS/socket" root@cp1) start
  blank_host
  "${ssh[@]}" true
  start=$EPOCHREALTIME
  "${ssh[@]}" 'cat >/var/lib/large' <"$folder/large"
  record upload-ssh "$start" "$EPOCHREALTIME"
  "${ssh[@]}" -O exit 2>/dev/null
}

# From the event that starts the upload to the next command's.
upload_by_boot() {
  local line start end
  blank_host
  while read -r line; do
    case $line in
      *'"command":"upload runc"'*) start=$EPOCHREALTIME ;;
      *'"command":"check runc"'*) end=$EPOCHREALTIME ;;
    esac
  done < <("$BOOT" -C "$folder" --output json -v apply --bundle "$folder/all.tar" --only cri.install </dev/null)
  [[ -n ${start-} && -n ${end-} ]] || die "boot did not upload the file; see $folder/logs"
  record upload-boot "$start" "$end"
}
