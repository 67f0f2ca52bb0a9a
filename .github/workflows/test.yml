name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - if: runner.os == 'Windows'
        run: choco install make
      # These runners lack Slurm, llama.cpp and the public data, so their tests may skip. .ci/run has them all.
      - run: CI= make test test-slow PYTHON=python

  install:
    strategy:
      fail-fast: false
      matrix:
        target: [test-wheel, test-lowest]
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11" # The oldest releases have no wheels for newer Pythons.
      - run: CI= make ${{ matrix.target }} PYTHON=python
