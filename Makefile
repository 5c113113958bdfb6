PYTHON ?= python3
BIN := .venv/bin

export WANDB_MODE := offline
export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: demo test lint docs reference

demo: .venv/.installed
	$(BIN)/trl-coverage demo --overwrite_output_dir

test: .venv/.installed
	$(BIN)/pytest -n 2 --dist loadgroup

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# The manual, as a site in site/.
docs: reference
	$(BIN)/mkdocs build --strict

reference: .venv/.installed
	$(BIN)/python tools/reference.py

# torch goes first: DeepSpeed's build looks for it.
.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[deepspeed,math,quantization,server,dev]"
	touch $@
