# The same make targets as .ci/run, but for test-kubernetes, which needs cgroup v1: GitHub's runners have v2.
# Tests that read sample files skip, since SCALEMARK_SAMPLES is not set.
name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    name: ${{ matrix.versions }} versions
    strategy:
      fail-fast: false
      matrix:
        versions: ${{ fromJSON(github.event_name == 'schedule' && '["newest", "oldest-torch"]' || '["tested"]') }}
    runs-on: ubuntu-latest
    timeout-minutes: 90
    # scripts/cluster_tools.sh is for Debian 12, and `make test-cluster` creates network namespaces as root.
    container:
      image: debian:12
      options: --privileged --init --shm-size=2g
    env:
      # For `make setup` and for `make test-backends`, which installs more. none ignores constraints.txt.
      CONSTRAINTS: ${{ matrix.versions == 'newest' && 'none' || 'tested' }}
      TORCH: ${{ matrix.versions == 'oldest-torch' && 'torch==2.11.0 torchvision==0.26.0' || '' }}
      PIP_COMPILE: "false"
      PIP_NO_CACHE_DIR: "true"
    steps:
      # Before the checkout, which needs git to make the repository that `make package-check` installs from.
      - name: Install system packages
        run: |
          apt-get update -q
          apt-get install -qy --no-install-recommends ca-certificates chromium g++ git make python3-dev python3-venv
          git config --system --add safe.directory '*'
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v3  # for Apptainer
        with:
          init-shell: none
      - run: make setup
      - run: make lint
        if: matrix.versions != 'oldest-torch'  # its type annotations differ
      - run: make package-check
      - run: make test
      - run: make test-integration
      # With ARGS it does not check which statements were executed, and those differ on an older torch.
      - run: make test-cuda-sim ${{ matrix.versions == 'oldest-torch' && 'ARGS=-q' || '' }}
      - run: make test-backends
      - run: make gpu-check ARGS="--rehearse --minutes 30"
        if: matrix.versions != 'tested'
      - run: scripts/cluster_tools.sh
      - run: make test-cluster
