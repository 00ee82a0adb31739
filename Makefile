PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-versions test-oldest test-newest lint

# The report's path is the last line that it prints.
demo: .venv/installed
	@$(BIN)/python cli.py search --out runs/demo

test: .venv/developing
	$(BIN)/python -m pytest -n 2

test-slow: .venv/developing
	$(BIN)/python -m pytest -m slow

# The oldest and the newest Ray and torch that pyproject.toml allows. Each environment takes about 6 GB.
# They have `ray[default]`, as most clusters do, which starts more of Ray than `make test` sees.
VERSIONS_oldest := 'ray[default]==2.52.0' torch==2.11.0
VERSIONS_newest := 'ray[default]' torch
TESTS ?= tests/search/running tests/whole_runs

test-versions: test-oldest test-newest

test-oldest test-newest: test-%:
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/python -m pip install --quiet uv
	grep -vE '^(ray|torch)==' constraints.txt > .venv-$*/constraints.txt
	.venv-$*/bin/uv pip install --quiet --python .venv-$* -c .venv-$*/constraints.txt \
		--upgrade-package ray --upgrade-package torch -e '.[dev]' $(VERSIONS_$*)
	.venv-$*/bin/python -m pip list | grep -E '^(ray|torch) '
	.venv-$*/bin/python -m pytest -m '' $(TESTS)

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
