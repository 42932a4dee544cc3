# Builds and tests on Linux and on Apple silicon. Only the second has Core ML, and so is where files meet their judge.
name: Wheels

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: scripts/demo
      - run: scripts/test
      - name: Compare a corpus of files with Core ML's predictions
        if: runner.os == 'macOS'
        run: ~/.cache/transom/venv/bin/python -m pytest tests/devices

  linux-wheel:
    strategy:
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm]
        python: ["3.10", "3.11", "3.12", "3.13"]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: scripts/build-wheel
      - name: Do the main job from the wheel
        run: |
          python -m pip install dist/*.whl
          cd "$RUNNER_TEMP"
          python -I "$GITHUB_WORKSPACE/tests/packages/main_job.py" "$GITHUB_WORKSPACE/examples/inpainter.pt2"
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}-${{ matrix.python }}
          path: dist/*.whl

  macos-wheel:
    strategy:
      matrix:
        python: ["3.10", "3.11", "3.12", "3.13"]
    runs-on: macos-15
    env:
      MACOSX_DEPLOYMENT_TARGET: "14.0"
      ARCHFLAGS: -arch arm64
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip wheel --no-deps --wheel-dir dist --config-settings=cmake.define.TRANSOM_BUNDLE_LIBRARIES=ON .
      - name: Do the main job from the wheel
        run: |
          python -m pip install dist/*.whl
          cd "$RUNNER_TEMP"
          python -I "$GITHUB_WORKSPACE/tests/packages/main_job.py" "$GITHUB_WORKSPACE/examples/inpainter.pt2"
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-macos-${{ matrix.python }}
          path: dist/*.whl
