# Each target sets up what it needs in $(VENV), so any of them works alone on a fresh clone.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-peers test-sanitized lint bench gpu-check

# ARGS goes to the program: make demo ARGS="--download --epochs 5"
demo: $(VENV)/.installed
	$(BIN)/python examples/fashion_mnist.py $(ARGS)

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n 2 $(ARGS)

# The tests that compare with PyTorch or download pretrained weights, and the long sweeps.
test-peers: $(VENV)/.installed-test $(VENV)/.installed-peers
	$(BIN)/python -m pytest -n 2 -m "torch or download or sweep" $(ARGS)

# The native kernels under the address sanitizer. It needs GCC. Python itself leaks by design.
test-sanitized: $(VENV)/.installed-test
	CXX="g++ -fsanitize=address --param asan-stack=0" ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	$(BIN)/python -m pytest -n 2 tests/kernels/native -k 'not fused' $(ARGS)

lint: $(VENV)/.installed-lint
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m mypy --strict vbtensor layers training

# Tests and times the default accelerator, and writes out/gpu-check.md. It installs nothing, so as to need no
# network: first run pip install ".[cuda,test]", in $(VENV) if there is one.
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu_check $(ARGS)

# Rewrites the figures of docs/performance.md.
bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks --write-docs --save out/benchmarks.json $(ARGS)

# The stamp, not the interpreter, is the target: an interrupted set-up is then done again.
$(VENV)/.installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("vbtensor needs Python 3.11 or later, not %d.%d. Name another: make PYTHON=python3.12" % sys.version_info[:2])'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
