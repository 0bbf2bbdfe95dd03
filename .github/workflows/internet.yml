# What the lab cannot show: upstream's own downloads and images, flannel, and hosts with their own kernels.
name: internet

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    outputs:
      minors: ${{ steps.minors.outputs.list }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: |
          rustup default "$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)"
          cargo build --locked --release
      - id: minors
        name: Ask boot which minors it supports
        run: echo "list=$(target/release/boot schema | jq -c .properties.kubernetes.examples)" >>"$GITHUB_OUTPUT"
      - uses: actions/upload-artifact@v4
        with:
          name: boot
          path: target/release/boot

  cluster:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        minor: ${{ fromJSON(needs.build.outputs.minors) }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      MINOR: ${{ matrix.minor }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          name: boot
          path: bin
      - name: Start two bare virtual machines
        run: |
          sudo snap install lxd
          sudo lxd waitready --timeout 120
          sudo lxd init --auto
          # The runner's Docker drops what other bridges forward.
          sudo iptables -P FORWARD ACCEPT
          mkdir -p ~/.ssh
          ssh-keygen -q -N '' -t ed25519 -f ~/.ssh/id_ed25519
          keys=$(printf '#cloud-config\nssh_authorized_keys: ["%s"]\n' "$(cat ~/.ssh/id_ed25519.pub)")
          subnet=$(sudo lxc network get lxdbr0 ipv4.address | cut -d. -f1-3)
          for host in cp1:11 w1:12; do
            name=${host%:*} address=$subnet.${host#*:}
            sudo lxc launch ubuntu:24.04 "$name" --vm -c limits.cpu=2 -c limits.memory=3GiB \
              -c "cloud-init.user-data=$keys" -d root,size=12GiB -d "eth0,ipv4.address=$address" </dev/null
            printf 'Host %s\n  HostName %s\n  User ubuntu\n' "$name" "$address" >>~/.ssh/config
          done
      - run: |
          chmod +x bin/boot
          PATH=$PWD/bin:$PATH tests/internet/run "$RUNNER_TEMP/cluster" "$MINOR" cp1 w1
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: logs-${{ matrix.minor }}
          path: ${{ runner.temp }}/cluster/logs

  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: |
          rustup default "$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)"
          "$(tests/lab/lab part linters)/bin/cargo-deny" --locked check advisories
