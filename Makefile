PYTHON ?= python3
BIN := .venv/bin
ENGINE := tests/tree tests/algorithms tests/runtime

# The newest Python that every test dependency has a wheel for, and the lowest Numba that pyproject.toml accepts.
NEWEST_PYTHON := 3.14
LOWEST_NUMBA := 0.61.0

.PHONY: demo test test-bare test-bounds test-lowest-numba test-newest bench

demo: .venv/.base
	@$(BIN)/python examples/demo.py

# A process for each core, so one thread in each unless a test asks for more. PYTEST_ADDOPTS=--all adds the slow tests.
test: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --dist=worksteal

# What a newcomer has after `pip install .`, with no extras.
test-bare:
	$(PYTHON) -m venv --clear .venv/bare
	.venv/bare/bin/python -m pip install --quiet .
	NUMBA_CACHE_DIR=$(CURDIR)/.venv/bare/cache .ci/run-readme .venv/bare

test-bounds: .venv/.test
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(CURDIR)/.venv/bounds-cache $(BIN)/pytest $(ENGINE)

# Two versions of Numba would keep emptying a cache that they shared.
test-lowest-numba: .venv/lowest/.test
	NUMBA_CACHE_DIR=$(CURDIR)/.venv/lowest/cache .venv/lowest/bin/pytest $(ENGINE)

test-newest: | .venv/newest/bin/python
	.venv/newest/bin/python -m pip install --quiet --upgrade --upgrade-strategy eager --editable ".[test]"
	.venv/newest/bin/python -m pytest

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(SUITES)

$(BIN)/python .venv/lowest/bin/python: %/bin/python:
	$(PYTHON) -m venv $*

.venv/newest/bin/python:
	micromamba create --quiet --yes --prefix $(CURDIR)/.venv/newest --channel conda-forge python=$(NEWEST_PYTHON) pip

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.test .venv/.bench: .venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

.venv/lowest/.test: pyproject.toml | .venv/lowest/bin/python
	.venv/lowest/bin/python -m pip install --quiet --editable . numba==$(LOWEST_NUMBA) pandas pytest
	touch $@
