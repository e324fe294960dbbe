# shellcheck shell=bash
# What every script here starts with.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export PATH="$PWD/.tools/bin:$PATH"
# shellcheck disable=SC2034 # The scripts use it.
target=${CARGO_TARGET_DIR:-$PWD/target}

step() {
  printf '\n==> %s\n' "$*" >&2
}

has_container_engine() {
  command -v docker >/dev/null && timeout 10 docker info >/dev/null 2>&1
}

# Prints the script's own first comment, and fails.
usage() {
  sed -n '/^# Usage/,/^# shellcheck/{/^# shellcheck/!s/^# //p;}' "hack/${0##*/}" >&2
  exit 2
}

release_version() {
  sed -n 's/^version = "\(.*\)".*$/\1/p' Cargo.toml
}

# This machine's architecture, as images and krew name it.
go_arch() {
  uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/'
}

# Writes a tar that is the same for the same files. macOS has GNU tar as gtar.
steady_tar() {
  "$(command -v gtar || echo tar)" --create --format=gnu --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner \
    --mode=u+w,go-w,a+rX "$@"
}

# Builds static programs for this machine into $shipped, with the Cargo profile in $profile. The benchmarks
# measure the same ones.
profile=release
build_shipped() {
  local triple flags
  triple=$(rustc --print host-tuple)
  # shellcheck disable=SC2034
  shipped=$target/$triple/${profile/dev/debug}
  flags="-C target-feature=+crt-static --remap-path-prefix=${CARGO_HOME:-$HOME/.cargo}=/cargo"
  # In a static program, getrandom would otherwise need /dev/urandom.
  [[ $triple != *-linux-* ]] || flags+=' --cfg getrandom_backend="linux_getrandom"'
  RUSTFLAGS=$flags cargo build --locked --profile "$profile" --target "$triple" "$@"
}
