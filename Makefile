PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

.PHONY: run test quick lint benchmark

run: .venv/.installed
	"$(BIN)/induda" run

# Most of the time is processes that start, on one core each. So two files run at a time
test: .venv/.installed
	OMP_NUM_THREADS=1 "$(BIN)/pytest" -n 2 --dist loadfile --no-loadscope-reorder

quick: .venv/.installed
	"$(BIN)/pytest" -m "not slow"

lint: .venv/.installed
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"

benchmark: .venv/.installed
	"$(BIN)/pip" install --quiet --editable ".[benchmark]"
	"$(BIN)/python" -m benchmarks

.venv/.installed: pyproject.toml
	@echo "Installing into .venv. With torch, that takes a few minutes."
	$(PYTHON) -m venv .venv
	"$(BIN)/pip" install --quiet --editable ".[dev]"
	touch $@
