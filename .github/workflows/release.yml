# A tag vX.Y.Z makes a draft release. Started by hand on a branch, this only builds.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { target: x86_64-unknown-linux-musl, runner: ubuntu-24.04 }
          - { target: aarch64-unknown-linux-musl, runner: ubuntu-24.04-arm }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
          - { target: aarch64-apple-darwin, runner: macos-15 }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - if: runner.os == 'Linux'
        run: |
          sudo apt-get update -q
          sudo apt-get install -qy musl-tools
          echo "CC_${TARGET//-/_}=musl-gcc" >>"$GITHUB_ENV"
      - run: |
          rustup default "$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)"
          rustup target add "$TARGET"
          cargo build --locked --release --target "$TARGET"
      - name: Check that the tag names this version
        if: github.ref_type == 'tag'
        run: test "$("target/$TARGET/release/boot" --version)" = "boot ${GITHUB_REF_NAME#v}"
      - name: Pack
        run: |
          folder=boot-$TARGET
          mkdir -p "$folder/completions"
          cp "target/$TARGET/release/boot" LICENSE README.md "$folder"
          "$folder/boot" man "$folder/man"
          "$folder/boot" schema >"$folder/cluster.schema.json"
          for shell in bash fish zsh; do
            "$folder/boot" completion "$shell" >"$folder/completions/boot.$shell"
          done
          tar -czf "$folder.tar.gz" "$folder"
      - uses: actions/upload-artifact@v4
        with:
          name: boot-${{ matrix.target }}
          path: boot-*.tar.gz
          if-no-files-found: error

  publish:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum boot-*.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes boot-*.tar.gz SHA256SUMS
