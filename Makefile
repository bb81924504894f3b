# Needs Rust 1.91 and Python 3.10 or later. Everything else is installed into .venv.
PYTHON ?= python3
MODEL ?= build/decoder/model.onnx
FUZZ_SECONDS ?= 1200
VENV := $(CURDIR)/.venv
BIN := $(VENV)/bin
DEVELOP := VIRTUAL_ENV="$(VENV)" "$(BIN)/maturin" develop --quiet --extras cpu
export PYO3_PYTHON := $(BIN)/python
export ORT_DISABLE_TELEMETRY ?= 1

.PHONY: run test importers oldest releases lint format docs bench soak fuzz dist release checked

run: release
	@test -e "$(MODEL)" -o "$(origin MODEL)" != file || "$(BIN)/python" -m benches.decoder tiny "$(MODEL)"
	@mkdir -p build
	"$(BIN)/fastsim" "$(MODEL)" build/simplified.onnx

test: checked
	cargo test --quiet -p fastsim-core --lib
	cargo test --quiet -p fastsim-core --lib --features portable -- weights --skip quantize
	"$(BIN)/pytest" -q -n auto --maxprocesses 4 --dist loadfile

# Small models through OpenCV, MNN, tract, ncnn and OpenVINO, which are installed under build/.
importers: checked
	"$(BIN)/pytest" -q -m importers

# The tests that lean most on other packages, with the oldest that we allow. These have no wheels beyond Python 3.11.
oldest: checked
	$(PYTHON) -m venv --without-pip build/oldest
	"$(BIN)/pip" --python build/oldest install --quiet --no-compile --group oldest pytest
	PYTHONPATH="$(CURDIR)/python" build/oldest/bin/python -m pytest -q tests/test_command.py \
		tests/test_reference_folds.py tests/test_compat.py tests/files/test_checks.py

# The release that the report names must be enough. These two have the faults that results steer clear of.
releases: checked
	for release in 1.23.0 1.26.0; do \
		test -d build/onnxruntime-$$release || \
			"$(BIN)/pip" install --quiet --no-compile --no-deps --target build/onnxruntime-$$release onnxruntime==$$release; \
		PYTHONPATH="$(CURDIR)/build/onnxruntime-$$release" "$(BIN)/python" -c \
			"import onnxruntime; assert onnxruntime.__version__ == '$$release'" || exit 1; \
		PYTHONPATH="$(CURDIR)/build/onnxruntime-$$release" "$(BIN)/pytest" -q tests/narrow/test_releases.py || exit 1; \
	done

lint: checked
	cargo fmt --all --check
	rustfmt --check --edition 2024 rust/fuzz/fuzz_targets/*.rs
	cargo clippy --quiet --workspace --all-targets --features fastsim-core/bench -- -D warnings
	cargo clippy --quiet -p fastsim-core --features portable -- -D warnings
	cargo clippy --quiet --manifest-path rust/fuzz/Cargo.toml --target-dir target -- -D warnings
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	"$(BIN)/python" -m mypy.stubtest fastsim._core

format: .venv/ready
	cargo fmt --all
	"$(BIN)/ruff" format

docs: checked
	"$(BIN)/python" tests/rules_page.py

# MODELS="a.onnx b.onnx" compares on those instead of on generated decoders. PINNED does so for the importers.
# TRAINED names folders with a trained decoder and its tokenizer, on which drift is measured.
bench: release
	"$(BIN)/pip" install --quiet --group bench
	@# As an installation does, which PYTHONDONTWRITEBYTECODE does not stop either.
	"$(BIN)/python" -m compileall -q python
	"$(BIN)/python" -m benches.compare $(MODELS)
	"$(BIN)/python" -m benches.conversions $(MODELS)
	"$(BIN)/python" -m benches.features $(MODELS)
	"$(BIN)/python" -m benches.many
	"$(BIN)/python" -m benches.importers $(PINNED)
	"$(BIN)/python" -m benches.results
	"$(BIN)/python" -m benches.drift $(TRAINED)
	"$(BIN)/python" -m benches.folds
	"$(BIN)/python" -m benches.scale
	"$(BIN)/python" -m benches.numpy_transpose
	cargo bench --quiet -p fastsim-core --features bench --bench core

soak: checked
	"$(BIN)/pytest" -q -m soak
	PYTHONPATH=tests "$(BIN)/python" -m differential --graphs 100000 --jobs 2 --all-rules
	PYTHONPATH=tests "$(BIN)/python" -m differential --graphs 30000 --jobs 2 --lossy

# Needs `cargo install cargo-fuzz` and a nightly toolchain.
fuzz: .venv/ready
	PYTHONPATH=tests "$(BIN)/python" -m differential.seeds build/fuzz 2000
	cargo +nightly fuzz run --fuzz-dir rust/fuzz --debug-assertions model build/fuzz -- \
		-max_total_time=$(FUZZ_SECONDS) -timeout=10 -malloc_limit_mb=1100

dist: .venv/ready
	"$(BIN)/maturin" build --release --sdist --out dist

# The extension module, built for speed or with its checks on.
release checked: .venv/ready
	$(DEVELOP) --profile $@

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	"$(BIN)/pip" install --quiet --upgrade pip
	"$(BIN)/pip" install --quiet --group dev onnx onnxruntime
	touch $@
