PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo setup test lint

demo: .venv/installed
	rm -rf runs/demo
	$(BIN)/overnight train python-stdlib --time 1m --out runs/demo
	$(BIN)/overnight sample runs/demo "def read(" --max-tokens 120

setup: .venv/installed-with-extras

test: setup
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/installed-with-extras: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) ".[hf,gguf,tensorboard,dev]"
	touch $@ .venv/installed
