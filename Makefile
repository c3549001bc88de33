# Each target makes .venv on first use and installs what it needs, pinned by constraints.txt.
PYTHON ?= python3
VENV ?= .venv
EXTRAS := train dask fast inspect metaworld openenv serve textworld trl wandb
MATRIX ?= python3.11:oldest python3.11:newest python3.15:newest $(EXTRAS:%=python3.11:%)
GPU_OUT ?= runs/gpu
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
PYTEST := $(BIN)/python -m pytest
# pip compiles bytecode on one core. This uses all, and leaves out what is seldom imported. Like pip, it passes over
# files that are written for another version of Python.
COMPILE := $(BIN)/python -W ignore -m compileall -qq -j0 -x '/tests/|/models/\w+/(modeling|modular)_(?!auto)' $(VENV)/lib || true

# The tests start hundreds of processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-openenv lint format bench matrix gpu

demo: $(VENV)/.base
	$(BIN)/python examples/demo.py

# The quick tests search with NumPy even where numba is installed, since compiling its kernel takes longer than they search.
test: $(VENV)/.test
	OMP_NUM_THREADS=1 AGENTBENCH_NUMBA=0 $(PYTEST) -q -n auto --maxprocesses 8 -p no:benchmark -m "not slow and not bench"

# A file's tests stay together and in order, since some share a cluster or a browser.
test-slow: $(VENV)/.slow
	OMP_NUM_THREADS=1 $(PYTEST) -q -n auto --maxprocesses 4 --dist loadfile -p no:benchmark -m "slow and not bench"

# OpenEnv brings Gradio, which conflicts with the pinned versions, so it gets an environment of its own.
test-openenv:
	$(PYTHON) -m venv $(VENV)/openenv
	$(VENV)/openenv/bin/python -m pip install --quiet --no-compile -e ".[openenv]" pytest hypothesis
	$(VENV)/openenv/bin/python -m pytest -q tests/integrations/test_openenv.py

# mypy reads the types of torch and the other extras.
lint: $(VENV)/.slow
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.lint
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: $(VENV)/.bench
	$(PYTEST) -q tests/benchmarks --benchmark-columns=median,iqr,rounds

# Checks the golden digests in a fresh environment for each PYTHON:oldest or PYTHON:newest in MATRIX,
# and tests an extra at its lower bounds for each PYTHON:EXTRA.
matrix:
	$(PYTHON) -m tests.matrix $(MATRIX)

# Tests, times, trains and scores every reference agent on a CUDA device. The pinned torch must be a CUDA build.
# PART=tests, speed, memory, language, rwpo or metta runs one part for under 8 minutes; the same command goes on.
gpu: $(VENV)/.train
	$(BIN)/python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "torch finds no CUDA device")'
	$(BIN)/python -m tests.gpu $(PART) --out $(GPU_OUT)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "agentbench needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) --no-compile -e ".[$*]"
	$(COMPILE)
	@touch $@

# rl4co and PyVRP go into folders that only their benchmarks read, so they move no pinned package.
$(VENV)/.bench: $(VENV)/.slow tests/benchmarks/rl4co.txt tests/benchmarks/pyvrp.txt
	$(INSTALL) tantivy
	$(INSTALL) --no-deps --upgrade --target $(VENV)/rl4co -r tests/benchmarks/rl4co.txt
	$(INSTALL) --no-deps --upgrade --target $(VENV)/pyvrp -r tests/benchmarks/pyvrp.txt
	@touch $@

$(VENV)/.train: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) -e ".[test,train]"
	@touch $@

# Everything that the checks need. The slow tests also start real model servers, drive a browser, and run the MaskablePPO example.
$(VENV)/.slow: setup.cfg constraints.txt | $(BIN)/python
	$(INSTALL) --no-compile -e ".[test,lint,train,textworld,metaworld,dask,trl,wandb,inspect,fast,serve]" \
		"transformers[serving]" gguf playwright sb3-contrib
	$(COMPILE)
	@touch $@ $(VENV)/.test $(VENV)/.lint
