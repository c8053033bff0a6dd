PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-all lint

run: .venv/installed
	$(BIN)/jaxcur train BlockedUnlockPickup --out=out/agent
	$(BIN)/jaxcur reproduce --out=out/paper

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 -m "not slow"

test-all: test
	$(BIN)/pytest -q -n 2 -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[minigrid]'
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ .venv/installed
