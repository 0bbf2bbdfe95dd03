# shellcheck shell=sh
# install.sh git|crate ROOT: installs this checkout as ROOT/bin/boot by that route, and deletes the source that it was
# built from. With the tests' own CARGO_TARGET_DIR, the dependencies are built already.
set -eu
root=$2
name=boot-install-test
source=$root/$name
mkdir "$source"

# Cargo also puts its build where the other tests look for theirs.
tested=$CARGO_TARGET_DIR/debug/boot
cp -p "$tested" "$root/tested"
cargo_git=${CARGO_HOME:-$HOME/.cargo}/git
trap 'mv -f "$root/tested" "$tested"; rm -rf "$source" "$cargo_git"/db/$name-* "$cargo_git"/checkouts/$name-*' EXIT

case $1 in
git)
    # A repository of the working tree, so that the test sees changes that are not committed yet.
    git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -x -C "$source"
    git -C "$source" init -q
    git -C "$source" add -A
    git -C "$source" -c user.name=test -c user.email=test@example.com -c commit.gpgsign=false commit -qm test
    set -- --git "file://$source"
    ;;
crate)
    cargo package --locked --allow-dirty --no-verify --target-dir "$root/packed"
    tar -xzf "$root"/packed/package/boot-*.crate -C "$source" --strip-components 1
    set -- --path "$source"
    ;;
esac
CARGO_INCREMENTAL=0 cargo install --locked --debug --root "$root" "$@"
