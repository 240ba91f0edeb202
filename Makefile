PYTHON ?= python3
BIN := .venv/bin
export KINESTAGE_NEWTON ?= .venv-newton

.PHONY: demo test lint bench

demo: .venv/installed
	$(BIN)/kinestage run --worlds 1024 --controls random --seconds 5 --out demo.usdc

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --dist loadgroup

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Run a part with, for example: make bench ONLY="fused native"
bench: .venv/installed-dev $(filter .venv-newton/%,$(KINESTAGE_NEWTON)/bin/python)
	$(BIN)/python -m benchmarks $(ONLY)

# Newton pins another MuJoCo, so it has an environment of its own. If that cannot be made, its rows are skipped.
.venv-newton/bin/python:
	$(PYTHON) -m venv .venv-newton
	.venv-newton/bin/pip install --quiet 'newton[sim]==1.9.0' usd-core newton-usd-schemas || rm -r .venv-newton

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
