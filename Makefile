PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin

.PHONY: run test lint design setup

run: setup
	$(BIN)/ganymede serve $(ARGS)

test: lint
	$(BIN)/pytest $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

design: setup
	$(BIN)/python -m ganymede.sim.diagram design/lifecycle.md

setup: $(UV)
	$(UV) sync --quiet --locked --all-extras --python $(PYTHON)

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet --disable-pip-version-check uv
