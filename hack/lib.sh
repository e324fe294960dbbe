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

# Builds static programs for this machine into $shipped. The benchmarks measure the same ones.
build_shipped() {
  local triple
  triple=$(rustc --print host-tuple)
  # shellcheck disable=SC2034
  shipped=$target/$triple/release
  RUSTFLAGS="-C target-feature=+crt-static" cargo build --locked --release --target "$triple" "$@"
}
