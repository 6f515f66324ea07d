ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := .venv/Scripts
else
PYTHON ?= python3
BIN := .venv/bin
endif

.PHONY: demo test quick lint

demo: .venv/installed
	$(BIN)/python examples/quickstart.py

# `make test SEED_SHIFT=3` gives every seed in the suite another random stream.
test: .venv/installed
	$(BIN)/python -m pytest -q -n 2 --dist worksteal

# The methods against their equations, learn(), logs and exports.
QUICK := architecture episodes export fitted_gp learn log mdp oda partitions pasa values
quick: .venv/installed
	$(BIN)/python -m pytest -q -n 2 --dist worksteal $(QUICK:%=tests/test_%.py)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -r requirements-dev.txt
	touch $@
