name: CI
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read
jobs:
  check:
    name: ${{ matrix.script }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        script:
        - hack/test
        - hack/kind
        - WINDLASS_KUBERNETES=1.33.4 hack/tools prometheus && cargo test --locked --workspace --test e2e -- --test-threads 4
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
    - run: ${{ matrix.script }}
    - if: failure()
      uses: actions/upload-artifact@v4
      with:
        name: logs-${{ strategy.job-index }}
        path: target/debug/e2e-logs
        if-no-files-found: ignore
