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
    permissions: {contents: read, packages: write}
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - name: The tag is the version
      run: grep -qx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
    - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
    - run: hack/dist
    - name: Push an image of the same programs
      env:
        ARCH: ${{ matrix.arch }}
        TOKEN: ${{ github.token }}
      run: |
        image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH
        mkdir -p programs/out && tar -xf dist/windlass_*.tar.gz -C programs/out
        docker build --build-context build=programs --tag "$image" .
        docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
        docker push "$image"
    - uses: actions/upload-artifact@v4
      with:
        name: archives-${{ matrix.arch }}
        path: dist/*.tar.gz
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
        docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
        docker buildx imagetools create --tag "$IMAGE:$version" "$IMAGE:$version"-{amd64,arm64}
        helm push "dist/windlass-$version.tgz" "oci://${IMAGE%/*}/charts"
        gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
