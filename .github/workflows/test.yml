name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  CI: 'true'

jobs:
  below-the-lab:
    runs-on: ubuntu-22.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        salt: ['3006', '3007', '3008']
    steps:
      - uses: actions/checkout@v4
      - run: sudo --preserve-env=CI make SALT=${{ matrix.salt }} lint test-library test-salt

  lab:
    runs-on: ubuntu-22.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: sudo --preserve-env=CI make test-lab
