name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --locked --out dist
          manylinux: auto
      - name: Simplify and check a model with the wheel
        run: |
          pip install "$(echo dist/*.whl)[cpu]"
          python -m benches.decoder tiny build/model.onnx
          fastsim build/model.onnx build/simplified.onnx --weights external --check --json build/first.json
          # In place, which replaces files that are open.
          fastsim build/simplified.onnx build/simplified.onnx --check --json build/second.json
          # A result that could not be checked also gives status 0.
          for report in first second; do
            python -c "import json, sys; check = json.load(sys.stdin)['check']; assert check['status'] == 'passed', check" \
              < build/$report.json
          done
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: dist

  sdist:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --out dist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist
