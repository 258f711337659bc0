PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test install

demo: install
	$(BIN)/dynuq demo --out demo --overwrite

docs: install
	$(BIN)/mkdocs build

test: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	$(BIN)/pip install --no-deps mbrl==0.2.0
	touch $@
