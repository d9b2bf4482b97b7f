PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TESTS ?=

.PHONY: demo test lint test-install test-training benchmark generated
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/has-plot
	$(BIN)/f2llm-tevatron demo
	@echo "To have the command on your PATH: . $(BIN)/activate"

# Hundreds of tests start a process, and none of those should have to compile the package.
test: $(VENV)/has-test
	$(BIN)/python -m compileall -q f2llm_pipeline f2llm_tevatron.py
	$(BIN)/pytest -q -n auto $(TESTS)

lint: $(VENV)/has-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

test-install: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/pytest -q tests/install

# These need PyTorch, which no other test does.
test-training: $(VENV)/has-test $(VENV)/has-examples $(VENV)/has-trainers
	$(BIN)/pytest -q tests/teacher tests/training

benchmark: $(VENV)/has-benchmark
	$(BIN)/python -m benchmarks $(SUITES)

generated: $(VENV)/has-test
	$(BIN)/python -m scripts.keywords > f2llm_pipeline/recipe/keywords.py
	$(BIN)/python -m scripts.dataset_infos > dataset_infos.json

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
