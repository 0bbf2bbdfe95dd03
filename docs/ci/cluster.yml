# For a repository whose root is a cluster folder. docs/ci.md explains it.
name: cluster

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 * * * *"

permissions:
  contents: read

jobs:
  plan:
    if: github.event_name == 'pull_request'
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v5
      - run: boot plan --no-exec --strict-host-keys

  apply:
    if: github.event_name == 'push'
    runs-on: self-hosted
    concurrency: apply
    steps:
      - uses: actions/checkout@v5
        with:
          # The history tells a deliberate revert from a stale folder.
          fetch-depth: 0
      - run: boot apply --strict-host-keys --allow restart,upgrade

  watch:
    if: github.event_name == 'schedule'
    runs-on: self-hosted
    steps:
      - uses: actions/checkout@v5
      # It needs `recipients` under [security], and fails without them.
      - run: boot etcd backup backup.age --strict-host-keys
      - uses: actions/upload-artifact@v4
        with:
          name: backup
          path: backup.age
          retention-days: 7
      - if: ${{ !cancelled() }}
        run: boot status --check --strict-host-keys
