PYTHON ?= python$(shell cat .python-version)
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

# The peers hold some libraries back, so they get an environment of their own.
bench:
	$(PYTHON) -m venv .bench
	.bench/bin/pip install --quiet --prefer-binary -e '.[bench]'
	.bench/bin/python benchmarks/run.py $(DATA) $(JOBS)

.venv/installed: .python-version pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet -r requirements-dev.txt -e .
	touch $@
