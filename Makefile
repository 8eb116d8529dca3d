PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin

.PHONY: run test lint bench soak kills design setup

run: setup
	$(BIN)/ganymede lab $(ARGS)

test: lint
	$(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist worksteal $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)

soak: setup
	$(BIN)/python -m benchmarks.soak $(ARGS)

kills: setup
	$(BIN)/python -m benchmarks.kills $(ARGS)

design: setup
	$(BIN)/python -m ganymede.sim.diagram design/lifecycle.md

setup: $(UV)
	$(UV) sync --quiet --locked --all-extras --python $(PYTHON)

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet --disable-pip-version-check uv

include examples/examples.mk
