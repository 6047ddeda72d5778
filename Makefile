PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo quick test test-long bench java
demo: java .venv/spark
	rm -rf demo
	$(BIN)/python -m sparkrel.synthetic.people demo
	$(BIN)/sparkrel run --input demo/people.tsv --store demo/store --config conf/demo.toml
	$(BIN)/sparkrel sql --store demo/store "$$(cat conf/demo.sql)"

quick: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pytest --numprocesses 2 -m quick

test: java .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not long"

test-long: java .venv/dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m long

bench: java .venv/dev
	$(BIN)/pip install --quiet --no-deps rescal nonneg-rescal
	$(BIN)/python -m benchmarks.peers

java:
	@"$${JAVA_HOME:+$$JAVA_HOME/bin/}java" -version 2>/dev/null || \
	{ echo "Java 17 or later is needed: install it (apt install openjdk-17-jre-headless) or set JAVA_HOME." >&2; exit 1; }

# An environment with the extra of that name.
.venv/%: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
