PYTHON ?= python3
BIN := .venv/bin
export KINESTAGE_NEWTON ?= .venv-newton
export KINESTAGE_ENVPOOL ?= .venv-envpool
DEVICE ?= cuda:0
ARM := $(CURDIR)/.venv-aarch64
ARM_CPU ?= neoverse-n1
ARM_TESTS ?= tests/jit tests/fused/test_abi.py tests/fused/test_random_models.py

.PHONY: demo test test-aarch64 lint bench gpu

demo: .venv/installed
	$(BIN)/kinestage run --worlds 1024 --controls random --seconds 5 --out demo.usdc

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --dist loadgroup

# The fused kernel against MuJoCo on an emulated ARM processor. It needs Debian's qemu-user and mmdebstrap.
# MuJoCo's GL library would start a second ARM process on import, which the host cannot run.
test-aarch64: $(ARM)/packages
	MUJOCO_GL=disable PYTHONPATH=src:$(ARM)/packages qemu-aarch64 -cpu $(ARM_CPU) -L $(ARM)/root \
		$(ARM)/root/usr/bin/python3.11 -m pytest -q $(ARM_TESTS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Run a part with, for example: make bench ONLY="fused native"
bench: .venv/installed-dev $(filter .venv-newton/% .venv-envpool/%,$(KINESTAGE_NEWTON)/bin/python $(KINESTAGE_ENVPOOL)/bin/python)
	$(BIN)/python -m benchmarks $(ONLY)

# On a machine with an NVIDIA GPU: the device's tests, then both backends against plain MuJoCo Warp.
gpu: .venv/installed-dev
	KINESTAGE_DEVICE=$(DEVICE) $(BIN)/pytest -q tests/device
	KINESTAGE_DEVICE=$(DEVICE) $(BIN)/python -m benchmarks "GPU "

# Newton pins another MuJoCo, so it has an environment of its own. If that cannot be made, its rows are skipped.
.venv-newton/bin/python:
	$(PYTHON) -m venv .venv-newton
	.venv-newton/bin/pip install --quiet 'newton[sim]==1.9.0' usd-core newton-usd-schemas || rm -r .venv-newton

.venv-envpool/bin/python:
	$(PYTHON) -m venv .venv-envpool
	.venv-envpool/bin/pip install --quiet 'envpool==1.2.5' || rm -r .venv-envpool

$(ARM)/root/usr/bin/python3.11:
	mkdir -p $(ARM)
	mmdebstrap --quiet --variant=extract --architectures=arm64 --include=python3,libstdc++6 bookworm $(ARM)/root

# pip takes only the platform tags that it is given, and bookworm has glibc 2.36.
$(ARM)/packages: pyproject.toml | $(ARM)/root/usr/bin/python3.11
	rm -rf $@
	$(PYTHON) -m pip install --quiet --no-warn-conflicts --target $@ --python-version 3.11 --only-binary :all: \
		--platform manylinux2014_aarch64 $(foreach minor,$(shell seq 18 36),--platform manylinux_2_$(minor)_aarch64) . pytest

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
