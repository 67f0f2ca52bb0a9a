PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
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

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) .
	touch $@

.venv/installed-with-extras: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) ".[hf,gguf,tensorboard,dev]"
	touch $@ .venv/installed
