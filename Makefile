PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-all test-suites lint docs

run: .venv/installed
	$(BIN)/jaxcur train BlockedUnlockPickup --out=out/agent
	$(BIN)/jaxcur reproduce --out=out/paper

test: .venv/installed-dev
	$(BIN)/pytest -q -n 2 -m "not slow"

test-all: test
	$(BIN)/pytest -q -n 2 -m slow

# The oldest version of each suite that pyproject.toml allows, such as brax==0.14.2.
SUITES := brax|playground|mujoco-mjx|jumanji|xminigrid|craftax|gymnasium-robotics
OLDEST = $(subst >=,==,$(sort $(shell grep -oE '($(SUITES))>=[0-9.]+' pyproject.toml)))

# The suites are large, and hold other packages back, so they have an environment of their own.
test-suites:
	$(PYTHON) -m venv .venv-suites
	.venv-suites/bin/pip install -q 'pytest>=9' pytest-xdist hypothesis wandb $(OLDEST) \
		-e '.[brax,playground,jumanji,xminigrid,craftax,mujoco,robotics]'
	.venv-suites/bin/pytest -q -n 2 tests/suites tests/envs/test_mujoco_*.py \
		'tests/test_docs.py::test_a_page_runs_and_prints_what_it_says[suites]' \
		tests/test_published_examples.py::test_fetch_push_is_unchanged_at_its_own_values_and_easier_below \
		tests/test_examples.py::test_a_run_is_tracked_offline

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/lint_design.py

# Builds the manual into site/. A broken link or anchor, or a page missing from the nav, is an error.
# The theme's notice about MkDocs 2 does not apply, since pyproject.toml rules that version out.
docs: .venv/installed-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build
	@echo "To read the site with its search: $(PYTHON) -m http.server --bind 127.0.0.1 --directory site"

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[minigrid]'
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ .venv/installed

.venv/installed-docs: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[docs]'
	touch $@
