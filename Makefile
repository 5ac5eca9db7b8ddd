PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Flags for the demo, such as: make demo ARGS="--gpus 2"
ARGS ?=
CONSTRAINTS ?= constraints.txt
EXTRA ?= dev
QUICK ?= not ray and not servers and not slow
SIDE_BY_SIDE := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile
# The first Python that has what test-gpu needs. A GPU machine may have no network to install from.
HAS_PACKAGES := from importlib.util import find_spec; assert all(map(find_spec, ["torch", "pynvml", "pytest"]))
GPU_PYTHON = $(shell for p in $(BIN)/python $(PYTHON); do $$p -c '$(HAS_PACKAGES)' 2>/dev/null && echo $$p && break; done)

.PHONY: demo test test-fast test-gpu test-lowest lint install

demo: $(VENV)/.installed
	$(BIN)/gputide demo $(ARGS)

# Sites run one at a time: each needs the whole machine.
test: $(VENV)/.installed-dev
	$(SIDE_BY_SIDE) -m "not ray"
	$(BIN)/pytest -m ray

test-fast: $(VENV)/.installed-dev
	$(SIDE_BY_SIDE) -m "$(QUICK)"

# It leaves out tests/conftest.py and pytest's plug-ins, which need all of gputide's dependencies.
test-gpu:
	$(if $(GPU_PYTHON),,$(MAKE) $(VENV)/.installed-dev)
	$(or $(GPU_PYTHON),$(BIN)/python) -m pytest --confcutdir tests/models \
		--override-ini addopts="-ra --disable-plugin-autoload" -W ignore::pytest.PytestConfigWarning \
		tests/models/inference/test_cuda.py tests/gpu

test-lowest:
	$(MAKE) test-fast VENV=.venv-lowest CONSTRAINTS=.ci/constraints-lowest.txt EXTRA=test \
		QUICK="not ray and not servers"

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11, 4) or sys.exit("gputide needs Python 3.11.4 or newer; try make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml $(CONSTRAINTS) | $(BIN)/python
	@echo "Installing gputide, Ray and torch into $(VENV); this takes a few minutes."
	$(BIN)/pip install --quiet --constraint $(CONSTRAINTS) --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml $(CONSTRAINTS) | $(BIN)/python
	@echo "Installing gputide, Ray, torch and the test tools into $(VENV); this takes a few minutes."
	$(BIN)/pip install --quiet --constraint $(CONSTRAINTS) --editable '.[$(EXTRA)]'
	@touch $@ $(VENV)/.installed
