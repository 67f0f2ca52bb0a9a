PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal
# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE
# test-wheel and test-lowest make their environments here, outside the checkout, and delete them on success.
ifndef SCRATCH
SCRATCH := $(shell mktemp -u)
endif

# These lean hardest on the dependencies, for the time that they take.
QUICK_TESTS := \
	tests/test_config.py tests/test_files.py tests/cli/test_sample.py tests/data/formats/test_formats.py \
	tests/data/extraction tests/data/sources/test_remote.py tests/launch/vast/test_offers.py \
	tests/planning/test_scaling.py tests/training/test_loggers.py \
	tests/serving/test_limits.py::test_the_command_serves_with_a_key_until_ctrl_c \
	tests/export/test_gguf.py::test_a_transformers_folder_of_our_block_gives_the_same_file \
	tests/training/test_fine_tuning.py::test_eight_bits_learn_about_as_much_as_32

.PHONY: demo setup test test-slow test-assistant test-wheel test-lowest lint

demo: .venv/installed
	rm -rf runs/demo
	$(BIN)/overnight train python-stdlib --time 1m --out runs/demo
	$(BIN)/overnight sample runs/demo "def read(" --max-tokens 120

setup: .venv/installed-with-extras

test: setup
	$(BIN)/python $(PYTEST) -m "not slow"

test-slow: setup
	$(BIN)/python $(PYTEST) -m slow

test-assistant: setup
	$(BIN)/python .ci/readme.py

test-wheel: $(SCRATCH)/wheel/installed
	$(BIN)/python .ci/readme.py $(<D)
	rm -rf $(<D)

test-lowest: $(SCRATCH)/lowest/installed
	$(<D)/bin/python $(PYTEST) $(QUICK_TESTS)
	rm -rf $(<D)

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
	$(INSTALL) ".[documents,hf,gguf,serve,tensorboard,wandb,dev]"
	touch $@ .venv/installed

$(SCRATCH)/%/installed: .venv/installed
	$(BIN)/python .ci/environments.py $* $(@D)
	touch $@
