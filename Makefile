PYTHON ?= python3
BIN := .venv/bin
VENV := .venv/.installed
LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate

.PHONY: help install demo test check e2e generate lock

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "  make %-15s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

$(VENV): pyproject.toml requirements/dev.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements/dev.txt uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --requirement requirements/dev.txt --editable .
	touch $@

install: $(VENV) ## Put the ullage command and the development tools into .venv

test: $(VENV) ## Unit tests, and integration tests on a real API server
	$(BIN)/pytest

lock: ## Pin the dependencies anew
	$(LOCK) pyproject.toml --output-file requirements/runtime.txt
	$(LOCK) pyproject.toml --group dev --constraint requirements/runtime.txt --output-file requirements/dev.txt
