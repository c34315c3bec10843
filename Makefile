PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --constraint constraints.txt

.PHONY: bench test test-models test-gpu lint docs speed scaling memory

bench: .venv/ready
	$(BIN)/rlzoo bench --suite quick --out runs/quick

test: .venv/ready
	$(BIN)/pytest -n 2 --dist worksteal

test-models: .venv/ready
	$(BIN)/pytest -m download

test-gpu: .venv/ready
	$(BIN)/pytest -m gpu

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/ready
	$(BIN)/rlzoo list --markdown > docs/algorithms.md

speed: .venv/ready .venv-trl/ready
	@$(BIN)/python benchmark/speed/against_trl.py .venv-trl/bin/python

scaling memory: .venv/ready
	@$(BIN)/python benchmark/speed/$@.py

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) --editable '.[dev]'
	touch $@

.venv-trl/ready: constraints.txt
	$(PYTHON) -m venv .venv-trl
	.venv-trl/bin/python $(INSTALL) torch trl==1.20.0
	touch $@
