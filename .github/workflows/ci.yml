name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      # The real test data may not be redistributed. Where the repository variable names a copy on the runner, a
      # missing folder fails; without it, the tests that read the data are skipped.
      - run: bash .ci/run
        env:
          AGENTBENCH_TEST_DATA: ${{ vars.AGENTBENCH_TEST_DATA || 'none' }}

  digests:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", dependencies: oldest }
          - { python: "3.11", dependencies: newest }
          - { python: "3.15", dependencies: newest }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make matrix MATRIX=python:${{ matrix.dependencies }}
