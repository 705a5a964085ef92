name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    name: ${{ matrix.target }} on Linux
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        target: [lint, test, test-slow, test-lowest]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # some tests run the first release from its commit
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Let the tests have namespaces of their own
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: make ${{ matrix.target }}

  installed:
    name: a night on ${{ matrix.system }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install --constraint constraints.txt . pytest
      - name: A whole night with its proof, and the main steps of a park
        run: pytest --noconftest -rs tests/portable
