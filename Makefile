PYTHON ?= python3
BIN := .venv/bin
SOURCE := bus_core web dags spark_jobs benchmarks

.PHONY: run test lint bench

run: .venv/.pipeline
	$(BIN)/bus up

test: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadgroup

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy $(SOURCE)

bench: .venv/.dev
	$(BIN)/python -m benchmarks $(ROWS)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

.venv/.pipeline: EXTRAS := pipeline
.venv/.dev: EXTRAS := pipeline,dev
.venv/.pipeline .venv/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt -e '.[$(EXTRAS)]'
	touch $@
