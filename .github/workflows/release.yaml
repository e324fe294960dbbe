name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
env:
  RELEASE_URL: ${{ github.server_url }}/${{ github.repository }}/releases/download/${{ github.ref_name }}
jobs:
  # Nothing is published unless every check has passed, the run on kind included.
  check:
    uses: ./.github/workflows/ci.yaml
  build:
    needs: check
    strategy:
      matrix:
        include:
        - {arch: amd64, runner: ubuntu-24.04}
        - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - name: The tag is the version
      run: grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
    - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
    - run: IMAGE=ghcr.io/${GITHUB_REPOSITORY,,} hack/dist
    - uses: actions/upload-artifact@v4
      with:
        name: archives-${{ matrix.arch }}
        path: dist/*.tar*
  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions: {contents: write, packages: write}
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - uses: actions/download-artifact@v4
      with: {pattern: archives-*, path: dist, merge-multiple: true}
    - env:
        GH_TOKEN: ${{ github.token }}
      run: |
        export IMAGE=ghcr.io/${GITHUB_REPOSITORY,,} PATH=$PWD/.tools/bin:$PATH
        version=${GITHUB_REF_NAME#v}
        hack/dist --no-build
        hack/tools --only crane
        crane auth login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        for arch in amd64 arm64; do
          mkdir "$arch" && tar -xf "dist/image_${version}_$arch.tar" -C "$arch"
          crane push "$arch" "$IMAGE:$version-$arch"
        done
        crane index append --tag "$IMAGE:$version" --manifest "$IMAGE:$version-amd64" --manifest "$IMAGE:$version-arm64"
        helm push "dist/windlass-$version.tgz" "oci://${IMAGE%/*}/charts"
        gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
