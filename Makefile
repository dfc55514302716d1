PYTHON ?= python$(shell cat .python-version)
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
SERVICES := $(CURDIR)/.services
# Last, so that a program of the system's own comes first.
WITH_SERVICES := PATH="$$PATH:$(SERVICES)/bin"

.PHONY: install run reproduce test test-cluster test-slow services lint bench

install: $(INSTALLED)

$(VENV)/pyvenv.cfg: .python-version
	@command -v $(PYTHON) >/dev/null || { echo "$(PYTHON) is needed: install it, or name it with make PYTHON=..."; exit 1; }
	$(PYTHON) -m venv --clear $(VENV)

$(INSTALLED): $(VENV)/pyvenv.cfg pyproject.toml infra/constraints.txt
	$(BIN)/pip install --quiet --constraint infra/constraints.txt --editable '.[dev,server]'
	touch $@

run: $(INSTALLED)
	$(BIN)/python jobs/tune_conan.py $(ARGS)

reproduce: $(INSTALLED)
	$(BIN)/python jobs/reproduce_papers.py $(ARGS)

test: $(INSTALLED)
	$(WITH_SERVICES) $(BIN)/pytest $(ARGS)

test-cluster: $(INSTALLED) services
	$(WITH_SERVICES) $(BIN)/pytest tests/slow/test_real_parts.py $(ARGS)

test-slow: $(INSTALLED) services
	$(WITH_SERVICES) $(BIN)/pytest tests/slow $(ARGS)

services: $(SERVICES)/.installed

$(SERVICES)/.installed:
	@command -v micromamba >/dev/null || { echo "micromamba is needed to install the test servers"; exit 1; }
	micromamba create --yes --quiet --prefix $(SERVICES) --channel conda-forge postgresql seaweedfs=4.18 docker-compose shellcheck
	touch $@

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint infra/constraints.txt --editable '.[bench]'
	$(BIN)/python -m benchmarks.compare $(ARGS)
