PYTHON ?= python3
BIN := .venv/bin
DATA ?= data

.PHONY: demo test bench

demo: .venv/installed
	$(BIN)/fewfire demo

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -q -n 2 --dist worksteal $(ARGS)

bench: .venv/installed
	$(BIN)/pip install --quiet -r requirements-dev.txt -e '.[bench]'
	$(BIN)/python benchmarks/run.py $(DATA) $(JOBS)

.venv/installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt -e .
	touch $@
