PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint

# The report's path is the last line that it prints.
demo: .venv/installed
	@$(BIN)/python cli.py search --out runs/demo

test: .venv/developing
	$(BIN)/python -m pytest -n 2

test-slow: .venv/developing
	$(BIN)/python -m pytest -m slow

lint: .venv/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e .
	@touch $@

.venv/developing: .venv/installed
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[dev,preprocess]'
	@touch $@
