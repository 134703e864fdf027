name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  make:
    name: make ${{ matrix.target }} (Python ${{ matrix.python }})
    runs-on: ubuntu-24.04
    timeout-minutes: ${{ matrix.minutes }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - {target: check, python: "3.11", minutes: 10}
          - {target: test-unit, python: "3.11", minutes: 5}
          # The oldest Python that the package supports, and the one in its image.
          - {target: test, python: "3.11", minutes: 20}
          - {target: test, python: "3.13", minutes: 20}
          - {target: test-install, python: "3.11", minutes: 20}
          - {target: e2e, python: "3.11", minutes: 40, cluster: kind}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: actions/setup-python@e797f83bcb11b83ae66e0230d6156d7c80228e7c # v6.0.0
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/cache@9255dc7a253b0ccc959486e2bca901246202afeb # v5.0.1
        with:
          path: |
            ~/.cache/uv
            ~/.cache/ullage/tools
          key: ${{ runner.os }}-${{ runner.arch }}-${{ matrix.target }}-${{ matrix.python }}-${{ hashFiles('requirements/dev.txt', 'e2e/testbed/tools.py') }}
      - run: make "$TARGET"
        env:
          TARGET: ${{ matrix.target }}
          ULLAGE_CLUSTER: ${{ matrix.cluster }}
