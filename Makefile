PYTHON ?= python3
BIN := .venv/bin
export DO_NOT_TRACK := 1
export DAGSTER_DISABLE_TELEMETRY := 1

PYTEST = pytest -n auto --maxprocesses 4 --dist worksteal
CORE_TESTS = $(addprefix tests/,gate lake changes prepare metrics formats adapters/files adapters/database)

.PHONY: setup demo ui bytecode test test-slow test-oldest lint bench pin

setup: .venv/has-dev

# Installs one extra of pyproject.toml. The demo needs much less than the tests do.
.venv/has-%: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[$*]'
	touch $@

demo: .venv/has-demo
	$(BIN)/python -m examples.flights.demo

ui: .venv/has-demo .demo/dagster/dagster.yaml
	DAGSTER_HOME="$(CURDIR)/.demo/dagster" PATH="$(CURDIR)/$(BIN):$$PATH" dagster dev -w workspace.yaml -h 127.0.0.1

.demo/dagster/dagster.yaml:
	$(MAKE) demo

# Child processes of tests start much faster with the bytecode at hand.
test test-slow: setup bytecode

bytecode: setup
	$(BIN)/python -m compileall -q dataraft_core dataraft_dagster

# The quick tests wait for the disk a fifth of their time, so they work in memory where there is room.
IN_MEMORY = $(shell df -Pk /dev/shm 2>/dev/null | awk 'NR == 2 && $$4 > 4000000 { print "TMPDIR=/dev/shm" }')

test:
	$(IN_MEMORY) $(BIN)/python -m $(PYTEST) -m 'not slow' -o tmp_path_retention_policy=failed

test-slow:
	$(BIN)/python -m $(PYTEST) -m slow

# The core's tests on the newest Python, with the oldest pyarrow, DuckDB and pandas that pyproject.toml allows.
test-oldest:
	python3.13 -m venv .venv/oldest
	grep -viE '^(pyarrow|duckdb|pandas)==' constraints.txt > .venv/oldest/constraints.txt
	.venv/oldest/bin/python -m pip install --quiet --no-compile -c .venv/oldest/constraints.txt -e '.[oldest]'
	$(IN_MEMORY) .venv/oldest/bin/python -m $(PYTEST) -o tmp_path_retention_policy=failed -m 'not slow' $(CORE_TESTS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

# Pins every package at the version that .venv has.
pin:
	$(BIN)/python -m pip freeze --exclude-editable --exclude uv > constraints.txt
