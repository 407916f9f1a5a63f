PYTHON ?= python3
BIN := .venv/bin
SOURCE := bus_core web dags spark_jobs benchmarks

.PHONY: run test lint bench kills crashes soak

run: .venv/.pipeline
	$(BIN)/bus up

test: .venv/.dev
	$(BIN)/pytest -n 2 --dist loadgroup

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy $(SOURCE)

bench: .venv/.dev
	$(BIN)/python -m benchmarks.programs
	$(BIN)/python -m benchmarks $(ROWS)

kills: .venv/.dev
	$(BIN)/python -m tests.faults.history 200

crashes: .venv/.dev
	EVERY_CRASH_POINT=1 $(BIN)/pytest tests/faults/test_crash_points.py

soak: .venv/.dev
	$(BIN)/python -m tests.faults.soak 20

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

.venv/.pipeline: EXTRAS := pipeline
.venv/.dev: EXTRAS := pipeline,dev
.venv/.pipeline .venv/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt -e '.[$(EXTRAS)]'
	touch $@
