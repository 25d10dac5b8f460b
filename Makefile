PYTHON ?= python3
BIN := .venv/bin

.PHONY: run demo test lint bench golden screenshots

run: .venv/.for-running
	@$(BIN)/tally $(ARGS)

demo: .venv/.with-demo
	@$(BIN)/python samples/live-agent/demo.py

# Many tests start tally afresh. Without stored bytecode, each would compile it again.
test: .venv/.with-dev
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

lint: .venv/.with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.with-dev .venv/.with-bench
	$(BIN)/python -m benchmarks $(ARGS)

golden: .venv/.with-dev
	$(BIN)/python -m golden.write

screenshots: .venv/.with-dev
	$(BIN)/python -m docs.screenshots

.venv/.for-running: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/.with-%: .venv/.for-running
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
