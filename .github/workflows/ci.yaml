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
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        script:
        - hack/test
        - hack/kind
        - WINDLASS_KUBERNETES=1.33.4 hack/tools helm3 jq prometheus && cargo test --locked --workspace --test e2e -- --test-threads 4
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
    - name: Allow bubblewrap a user namespace, and kind its inotify instances
      run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0 fs.inotify.max_user_instances=1024
    - run: ${{ matrix.script }}
    - if: failure() || cancelled()
      uses: actions/upload-artifact@v4
      with:
        name: logs-${{ strategy.job-index }}
        path: target/debug/e2e-logs
        if-no-files-found: ignore
  plugin:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    defaults:
      run: {shell: bash}
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
    - run: hack/plugin
    - uses: actions/upload-artifact@v4
      with:
        name: archives-${{ matrix.runner }}
        path: dist/*.tar.gz
