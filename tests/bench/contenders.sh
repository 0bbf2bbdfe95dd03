# shellcheck shell=bash
# One timed run of each contender. A run adds a line to $BENCH_RESULTS/SERIES.

lab() { "$BENCH_ROOT/../lab/lab" "$@"; }

# names PREFIX COUNT
names() { seq -f "$1%g" "$2"; }

# record SERIES START END: times are $EPOCHREALTIME.
record() {
  awk -v start="$2" -v end="$3" 'BEGIN { printf "%.3f\n", end - start }' >>"$BENCH_RESULTS/$1"
  say "$1: $(tail -n 1 "$BENCH_RESULTS/$1") s"
}

# logged SERIES COMMAND...: a contender that fails ends the benchmark.
logged() {
  local log=$BENCH_RESULTS/$1.log
  "${@:2}" >"$log" 2>&1 </dev/null && return
  tail -n 20 "$log" >&2
  die "$1 failed; the whole log is $log"
}

timed() {
  local start=$EPOCHREALTIME
  logged "$@"
  record "$1" "$start" "$EPOCHREALTIME"
}

# measured SERIES COMMAND...: also records the peak memory, in MB.
measured() {
  timed "$1" /usr/bin/time --format %M --output "$BENCH_RESULTS/kibibytes" "${@:2}"
  awk '{ printf "%.1f\n", $1 * 1024 / 1e6 }' "$BENCH_RESULTS/kibibytes" >>"$BENCH_RESULTS/$1-memory"
}

# fresh_hosts PLANES WORKERS [LAB-OPTION]: sets $folder.
fresh_hosts() {
  local hosts
  mapfile -t hosts < <(names cp "$1" && names w "$2")
  folder=$(lab up "${@:3}" "${hosts[@]}")
  cp "$folder/cluster.toml" "$BENCH_RESULTS/settings.toml"
}

# list_hosts PLANES WORKERS
list_hosts() {
  {
    (($1 == 1)) || echo "vip = \"$(lab addr vip)\""
    cat "$BENCH_RESULTS/settings.toml"
    names cp "$1" | xargs printf '\n[[hosts]]\ntarget = "%s"\nrole = "control-plane"\n'
    names w "$2" | xargs -r printf '\n[[hosts]]\ntarget = "%s"\n'
  } >"$folder/cluster.toml"
}

# is_up PLANES WORKERS TIMEOUT: the end state that both contenders are held to.
is_up() {
  local nodes wait=(lab exec cp1 kubectl --kubeconfig /etc/kubernetes/admin.conf wait --for=condition=Ready "--timeout=$3")
  mapfile -t nodes < <(names node/cp "$1" && names node/w "$2")
  "${wait[@]}" "${nodes[@]}" && "${wait[@]}" --namespace kube-system pods --selector k8s-app=kube-dns
}

# timed_build SERIES PLANES WORKERS COMMAND...: the clock runs on if COMMAND ends before the cluster is up.
timed_build() {
  local start=$EPOCHREALTIME end
  logged "$1" "${@:4}"
  end=$EPOCHREALTIME
  if ! is_up "$2" "$3" 0 >/dev/null 2>&1 </dev/null; then
    logged "$1-wait" is_up "$2" "$3" 5m
    end=$EPOCHREALTIME
  fi
  record "$1" "$start" "$end"
}

# build_by_script ROW PLANES WORKERS DELAY
build_by_script() {
  fresh_hosts "$2" "$3"
  lab delay "$4"
  timed_build "$1-script" "$2" "$3" \
    "$BENCH_ROOT/baseline.sh" "$folder" "$(names cp "$2" | paste -sd,)" "$(names w "$3" | paste -sd,)"
}

# build_by_boot ROW PLANES WORKERS DELAY: then applies again, with nothing to do.
build_by_boot() {
  fresh_hosts "$2" "$3"
  lab delay "$4"
  list_hosts "$2" "$3"
  timed_build "$1-boot" "$2" "$3" "$BOOT" -C "$folder" apply
  timed "$1-again" "$BOOT" -C "$folder" --output json apply
  grep '"event":"summary"' "$BENCH_RESULTS/$1-again.log" | grep -q '"changed":0[,}]' ||
    die "the second apply changed something; see $BENCH_RESULTS/$1-again.log"
}

# upgrade_by_script PLANES WORKERS
upgrade_by_script() {
  local hosts=("$(names cp "$1" | paste -sd,)" "$(names w "$2" | paste -sd,)")
  fresh_hosts "$1" "$2" --kubernetes 1.33.4
  logged upgrade-build "$BENCH_ROOT/baseline.sh" "$folder" "${hosts[@]}"
  timed_build upgrade-script "$1" "$2" "$BENCH_ROOT/upgrade.sh" "$folder" 1.34.3 "${hosts[@]}"
}

# upgrade_by_boot PLANES WORKERS
upgrade_by_boot() {
  fresh_hosts "$1" "$2" --kubernetes 1.33.4
  list_hosts "$1" "$2"
  logged upgrade-build "$BOOT" -C "$folder" apply
  sed -i 's/^kubernetes = .*/kubernetes = "1.34.3"/' "$folder/cluster.toml"
  timed_build upgrade-boot "$1" "$2" "$BOOT" -C "$folder" apply --yes
}

# simulate HOSTS: the simulation is part of the library's unit tests, so this times their binary.
simulate() {
  [[ -n ${unit_tests-} ]] || unit_tests=$(cargo test --manifest-path "$BENCH_ROOT/../../Cargo.toml" --locked --lib --no-run \
    --message-format json | sed -n 's/.*"executable":"\([^"]*\)".*/\1/p')
  measured "simulated-$1" env "SIMULATED_HOSTS=$1" "$unit_tests" a_fleet_is_planned_and_joined
  grep -q ' 1 passed' "$BENCH_RESULTS/simulated-$1.log" || die "the simulation did not run"
}

# join_by_boot WORKERS: one apply joins them all to a running control plane.
join_by_boot() {
  fresh_hosts 1 "$1"
  list_hosts 1 0
  logged workers-first "$BOOT" -C "$folder" apply
  list_hosts 1 "$1"
  timed_build workers-boot 1 "$1" "$BOOT" -C "$folder" apply
}

# plan_by_boot SERIES HOSTS
plan_by_boot() {
  list_hosts 1 $(($2 - 1))
  measured "$1" "$BOOT" -C "$folder" plan
}

install_ansible() (
  exec 9>"$LAB_CACHE/ansible.lock"
  flock 9
  [[ ! -x $LAB_CACHE/ansible/bin/ansible ]] || return 0
  need python3:python3
  python3 -c 'import ensurepip' 2>/dev/null || need ensurepip:python3-venv
  python3 -m venv "$LAB_CACHE/ansible"
  "$LAB_CACHE/ansible/bin/pip" install --quiet --disable-pip-version-check ansible-core >&2
)

# facts_by_ansible HOSTS: tuned as its users would. Pipelining needs one connection, so none is kept
# for the next run.
facts_by_ansible() {
  local hosts
  hosts=cp1,$(names w $(($1 - 1)) | paste -sd,)
  timed plan-ansible env LC_ALL=C.UTF-8 ANSIBLE_HOME="$BENCH_RESULTS/ansible" ANSIBLE_PIPELINING=true \
    ANSIBLE_SSH_ARGS="-F '$folder/ssh_config'" ANSIBLE_PYTHON_INTERPRETER=/usr/bin/python3 ANSIBLE_TIMEOUT=120 \
    "$LAB_CACHE/ansible/bin/ansible" all --inventory "$hosts" --forks 50 --module-name setup
}
